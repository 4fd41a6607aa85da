"""The prioritized replay service."""
