"""Running a session again: as a request, as recorded steps, or beside another run."""
