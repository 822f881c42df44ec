"""Data sources, one file each, and what turns a source into a data set. No TensorFlow here."""
