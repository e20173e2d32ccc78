"""The `risan` command: argument parsing and printing."""
