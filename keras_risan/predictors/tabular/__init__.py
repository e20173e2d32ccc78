"""Inference with the stacked ensemble, without Keras."""
