"""The launcher for a Ray cluster. Nothing else imports Ray."""
