"""Doors for SDKs and agent frameworks. Each needs its own optional package."""
