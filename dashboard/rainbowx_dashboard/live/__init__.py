"""A run as it goes: the status line, the page and exported metrics."""
