"""The learner's copy of the replay's frames."""
