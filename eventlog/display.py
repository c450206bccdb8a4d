"""Values as people read them, in a terminal, a page or a document."""

import re
from datetime import datetime, tzinfo

# Control characters but tab and newline, half characters, and the controls that reorder text.
UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_ONE_CELL_EACH = re.compile("[ -~\xae-\u02ff…]*")  # Most text is settled without wcwidth, which is slow to import.


def printable(text: str) -> str:
    """The text with each unsafe character spelt out, as in \\x1b."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def printable_line(text: str) -> str:
    """Like `printable`, with line breaks spelt out too."""
    return printable(text).replace("\n", "\\n")


def width_of(text: str) -> int:
    """How many cells of a terminal a printable line fills."""
    if _ONE_CELL_EACH.fullmatch(text):
        return len(text)
    import wcwidth

    return wcwidth.width(text)


def cut_to(text: str, width: int, *, keep_end: bool = False) -> str:
    """A printable line in at most so many cells, with an ellipsis in place of what it lost."""
    if (whole := width_of(text)) <= width:
        return text
    start, end = (whole - width + 1, whole) if keep_end else (0, width - 1)
    if _ONE_CELL_EACH.fullmatch(text):
        kept = text[start:end]
    else:
        import wcwidth

        kept = wcwidth.clip(text, start, end)
    return f"…{kept}" if keep_end else f"{kept}…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def local_time(timestamp: str | None, tz: tzinfo | None, pattern: str = "%Y-%m-%d %H:%M") -> str | None:
    try:
        return timestamp and in_zone(datetime.fromisoformat(timestamp), tz).strftime(pattern)
    except (OverflowError, ValueError):  # At the very edge of the calendar, which stands for no time.
        return None


def in_zone(moment: datetime, tz: tzinfo | None) -> datetime:
    """A moment with no zone of its own is taken as local."""
    try:
        return moment.astimezone(tz)
    except OSError:  # Windows knows the local zone only from 1970 to 3000, so today's offset has to do.
        today = datetime.now().astimezone().tzinfo
        return moment.replace(tzinfo=moment.tzinfo or today).astimezone(tz or today)


def duration_text(milliseconds: int) -> str:
    if milliseconds < 1000:
        return f"{milliseconds} ms"
    seconds = milliseconds / 1000
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.1f} min"


def project_name(project: str | None) -> str | None:
    return project and (project.replace("\\", "/").rstrip("/").rpartition("/")[2] or project)
