"""The SavedModel for TF Serving. Only `saved_model.py` can be imported without TensorFlow."""
