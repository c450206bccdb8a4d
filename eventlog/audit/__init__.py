"""Proving a log unaltered, and removing what should never have been in it."""
