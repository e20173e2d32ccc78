"""Table readers, one module per file format. `registry` selects among them."""
