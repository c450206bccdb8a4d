"""A proxy on loopback that records model calls, or plays them back, for a program in any language."""
