"""The stacked ensemble as a Keras model."""
