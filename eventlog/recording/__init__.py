"""Live model calls: recording them, and answering them from a recording."""
