"""The tabs and the parameters of the Regional Appearance Segmentation module."""
