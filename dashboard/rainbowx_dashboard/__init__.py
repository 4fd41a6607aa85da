"""What people see of a run: the status line, the page, exported metrics and reports."""
