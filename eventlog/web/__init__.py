"""The viewer: read-only pages of a log, and a session's page as one file. It needs the `viewer` extra."""
