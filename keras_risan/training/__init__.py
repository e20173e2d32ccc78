"""Recipes, methods and the training loop."""
