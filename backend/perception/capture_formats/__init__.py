"""Finds and reads the files of RGB-D captures, as other tools and data sets write them."""
