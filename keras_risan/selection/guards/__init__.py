"""Checks that make a pipeline abstain on inputs that training does not support."""
