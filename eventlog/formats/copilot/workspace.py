"""The file beside a Copilot CLI session's events, which has the session's name."""

from collections.abc import Iterator
from pathlib import Path

from eventlog.errors import BadInput
from eventlog.formats.base import Draft, Format, other_record
from eventlog.model.fields import Record, required, text_at
from eventlog.model.payloads import Title

WORKSPACE = "workspace.yaml"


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
        import yaml  # Slow to import, and only this agent needs it.

        try:
            fields = yaml.load(required(record, "text", str), yaml.BaseLoader)  # It reads every value as text.
        except (yaml.YAMLError, RecursionError):
            raise BadInput("not valid YAML") from None
        name = text_at(fields, "name") or text_at(fields, "summary")
        if name and "\n" not in name:  # A longer one is the first prompt, which is the title anyway.
            yield Draft(Title(name, generated=text_at(fields, "user_named") != "true"))
        else:
            yield other_record("workspace")
