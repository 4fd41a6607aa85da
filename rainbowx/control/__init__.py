"""The coordinator: the run's tally, its records, and the decision to end."""
