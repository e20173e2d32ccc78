"""Data sources, labels and splits: every input becomes one `Dataset`."""
