"""Data sources, one file each, and what turns a source into a data set.

Only `pipelines` imports TensorFlow, and only a user's own `tf.data` dataset brings that in.
"""
