"""What every role shares: settings, messages, networks and losses."""
