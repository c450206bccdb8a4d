"""The file beside a Copilot CLI session's events, which has the session's name."""

import re
from collections.abc import Iterator
from pathlib import Path

from eventlog.formats.base import Draft, Format, other_record
from eventlog.model.fields import Record, required
from eventlog.model.payloads import Title

WORKSPACE = "workspace.yaml"
# A name on one line. A longer one is the first prompt, which is the title anyway.
_NAME = re.compile(r"""^(?:name|summary): (?:'(.+)'|"([^\\\n]+)"|([^|>'"\s].*?))\r?$(?!\n )""", re.MULTILINE)


class CopilotWorkspace(Format):
    name = "copilot-cli-workspace"
    layout = "text"
    harmless = ("workspace",)

    @classmethod
    def claims(cls, path: Path) -> bool:
        return path.name == WORKSPACE and path.parent.parent.name == "session-state"

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return path.parent.name

    @classmethod
    def home(cls, path: Path) -> Path:
        return path.parent.parent

    def parse(self, record: Record) -> Iterator[Draft]:
        text = required(record, "text", str)
        if name := _NAME.search(text):
            title = name[1].replace("''", "'") if name[1] else name[2] or name[3]
            yield Draft(Title(title, generated="user_named: true" not in text))
        else:
            yield other_record("workspace")
