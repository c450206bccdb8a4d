"""Read models of a log. They depend on the documented `events` table alone, so they work on any log file."""

from projections.events import Event
from projections.filters import Filters
from projections.projection import Projection

__all__ = ["Event", "Filters", "Projection"]
