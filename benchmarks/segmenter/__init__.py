"""Training command of the segmentation network."""
