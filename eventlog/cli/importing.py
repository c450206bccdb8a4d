"""What `import` and `watch` share."""

import os

from eventlog.cli.output import warn
from eventlog.display import plural
from eventlog.ingest.summary import ImportSummary, Notice

# More processes than this parse faster than one can write.
WORKERS = min(2, os.cpu_count() or 1)


def say_notice(notice: Notice) -> None:
    warn(str(notice))


def in_words(summary: ImportSummary) -> str:
    added = f"Added {plural(summary.events, 'event')} ({plural(summary.messages, 'message')})"
    counts = {name: getattr(summary, name) for name in ("unchanged", "rewritten", "skipped", "failed")}
    notes = [f"{count:,} {name}" for name, count in counts.items() if count]
    notes += [f"{plural(summary.damaged, 'damaged record')} kept"] if summary.damaged else []
    return f"{added} from {plural(summary.files, 'file')}{'; ' if notes else ''}{', '.join(notes)}."
