"""Segmentation of one RGB-D frame into objects: surface grid, superpixels and learned region merging."""
