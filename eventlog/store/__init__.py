"""The events table: the one place that knows how a log file is laid out."""
