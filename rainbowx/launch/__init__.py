"""Starting the roles, keeping them running, and stopping them in order."""
