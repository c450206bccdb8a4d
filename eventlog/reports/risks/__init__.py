"""Which actions are dangerous, and why."""
