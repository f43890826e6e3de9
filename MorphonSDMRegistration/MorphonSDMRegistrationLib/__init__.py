"""The tabs and the parameters of the Morphon SDM Registration module."""
