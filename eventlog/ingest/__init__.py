"""Importing transcripts into a log."""
