"""Training of the stacked ensemble for tables."""
