"""From what the user asked for to a run: merging settings, and fitting them to the machine."""
