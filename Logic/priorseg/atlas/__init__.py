"""Building an atlas, training its deformation model, and labelling an image with it."""
