"""Read models of a log. They depend on the documented `events` table alone, so they work on any log file.

Each rule of a conversation is a pure function here, and every reader calls it:

- Which messages still stand? `conversation.standing`
- Which call does this result answer? `conversation.Pairer`
- Is this a prompt? `conversation.is_prompt`
- Which events report one model call, and which usage is final? `usage.call_key` and `usage.final_usage`
- Which session owns a call that several have? `ownership.rank`
- Is this event a copy of another? `copies/`
- Is this message already logged? `matching.already_logged`
"""

from projections.events import Event
from projections.filters import Filters
from projections.projection import Projection

__all__ = ["Event", "Filters", "Projection"]
