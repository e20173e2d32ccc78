"""Every private or backend-specific framework call."""
