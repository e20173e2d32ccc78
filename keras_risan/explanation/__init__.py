"""Feature attributions and heat maps."""
