"""Data sources, one file each, and what turns a source into a data set.

TensorFlow is imported only to read a user's own dataset or generator.
"""
