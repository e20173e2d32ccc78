"""The Keras models: a shared base class, one module per method, and the backbones."""
