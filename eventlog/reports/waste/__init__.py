"""Money that was avoidable, by cause."""

from eventlog.reports.waste.causes import CAUSES, Cause
from eventlog.reports.waste.report import CauseTotal, WastedTurn, by_cause, waste_notes, wasted_turns

__all__ = ["CAUSES", "Cause", "CauseTotal", "WastedTurn", "by_cause", "waste_notes", "wasted_turns"]
