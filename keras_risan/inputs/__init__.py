"""How raw input becomes a predictor's input: the schema, and an adapter per input kind."""
