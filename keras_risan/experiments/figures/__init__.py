"""One function per figure of the papers."""
