"""Method comparisons and the papers' figures, as cached jobs."""
