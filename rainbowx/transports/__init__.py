"""The ways that messages travel between roles."""
