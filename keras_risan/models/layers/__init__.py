"""Keras layers: vectorized dense layers, fast convolution layers, and table features."""
