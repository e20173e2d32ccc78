"""The operations behind each command."""
