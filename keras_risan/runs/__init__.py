"""The run directory and its stored format, without Keras."""
