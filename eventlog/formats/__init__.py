"""Files to events and back. Nothing here touches a database."""
