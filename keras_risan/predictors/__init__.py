"""Models that map encoded inputs to scores, without Keras."""
