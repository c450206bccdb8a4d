"""Writing a log out in other forms."""
