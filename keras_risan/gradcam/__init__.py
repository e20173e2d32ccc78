"""Grad-CAM for Keras image models."""

MAP_TYPES = ("grad-cam", "guided")
