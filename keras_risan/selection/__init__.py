"""Operating points, calibration, risk control and guards, without Keras."""
