"""Tables: cell parsing, type inference, and an encoder class per column type."""
