"""Money that was avoidable, by cause.

The cache's figures come from the provider's counters. OpenAI and Gemini also miss their caches for no reason, so there
a miss counts only if it is of a quarter or more, and the log shows a pause or a change, such as a new model.

The other causes are estimates. Providers count only whole requests, so the growth from one to the next is shared among
the new texts by their length. Each call's share is priced as that call paid for it: read from the cache, written or
uncached. An output is carried until a compaction or a rewind, or until the context shrinks by half of that output's
size. Only you can tell whether a huge output was needed.

No token has two causes. A repeated failure comes first, then a repeated read, then a huge output, and the cache gets
what is left. So the total is what mending all of them would save. A fork or a resumed session counts only what its own
calls paid, and so does a period. Texts with a mask in them are never taken as equal, so in a pruned session only the
cache is judged. Nothing is found where an agent keeps no usage for each call, as in older versions of Copilot CLI.
"""

from eventlog.reports.waste.causes import CAUSES, Cause
from eventlog.reports.waste.report import CauseTotal, WastedTurn, by_cause, waste_notes, wasted_turns

__all__ = ["CAUSES", "Cause", "CauseTotal", "WastedTurn", "by_cause", "waste_notes", "wasted_turns"]
