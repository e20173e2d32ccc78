"""Errors, files, escaping, limits and logging, shared by every layer."""
