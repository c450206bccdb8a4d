"""Frozen classes for what a log holds, and their conversion to and from JSON."""
