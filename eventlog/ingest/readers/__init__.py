"""The ways in. Each reads records and what they say, and leaves the rest to `reconcile`."""
