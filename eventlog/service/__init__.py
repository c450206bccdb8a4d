"""Installing `watch` as a service of the user's, and taking it away again."""
