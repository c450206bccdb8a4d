"""Templates to pages. Every page carries its own style and script, which its policy names by their hashes."""

import base64
import hashlib
from datetime import tzinfo
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from eventlog import display
from eventlog.changes.change import OF_FORM, in_words
from eventlog.changes.lines import hunks_in
from eventlog.reports.filters import UNKNOWN_PROJECT
from eventlog.timeline import describe
from eventlog.web import answers, charts, diffs, text
from eventlog.web.run import CHUNK_STEPS
from projections.filters import PRUNED

# A served page shows this much of a text, and the rest when asked.
SHOWN_CHARACTERS_MAX = 6000
SHOWN_IMAGE_CHARACTERS_MAX = 500_000


def _assets(*names: str) -> str:
    return "".join(files(__package__).joinpath("assets", name).read_text("utf-8") for name in names)


_STYLE = _assets("site.css", "session.css", "files.css")
_SCRIPTS = {"site": _assets("site.js"), "session": _assets("threads.js", "highlight.js", "session.js")}


def _allowed(*sources: str) -> str:
    digests = (hashlib.sha256(source.encode()).digest() for source in sources)
    return " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)


_POLICY = (
    f"default-src 'none'; style-src {_allowed(_STYLE)}; script-src {_allowed(*_SCRIPTS.values())}; "
    "img-src data:; base-uri 'none'"
)
FILE_POLICY = f"{_POLICY}; form-action 'none'"
SERVER_POLICY = f"{_POLICY}; connect-src 'self'; form-action 'self'; frame-ancestors 'none'"


def render(template: str, tz: tzinfo | None, **values: Any) -> str:
    def time(timestamp: str | None, pattern: str = "%Y-%m-%d %H:%M") -> str:
        return display.local_time(timestamp, tz, pattern) or ""

    defaults = {"time": time, "is_file": False, "is_whole": False, "scope": "", "lag": {}}
    return _environment().get_template(f"{template}.html").render(defaults | values)


def compile_templates() -> None:
    for name in _environment().list_templates():
        _environment().get_template(name)


def url(path: str, /, **parameters: Any) -> str:
    """Ids and names are users' text, so they go in the query and never in the path."""
    query = urlencode({name: value for name, value in parameters.items() if value is not None}, doseq=True)
    return f"{path}?{query}" if query else path


def _finalize(value: Any) -> Any:
    return display.printable(value) if type(value) is str else "" if value is None else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (
        *(text.count, text.compact, text.dollars, text.percent, text.duration, text.gist, text.uncoloured),
        *(text.arguments, text.call_gist, text.as_json, text.image_source, answers.markdown, text.marked_snippet),
        *(text.output_gist, text.visible_space, text.with_code, text.is_day, text.session_name, diffs.edit_of),
        *(text.or_pruned, text.within, text.excerpt, text.unwrapped, diffs.lines_of, hunks_in, in_words),
        *(display.plural, display.project_name, describe),
    )
    environment.filters.update({each.__name__: each for each in filters})
    environment.globals.update(
        url=url,
        elapsed=text.elapsed,
        run_map=charts.run_map,
        STYLE=Markup(_STYLE),
        SCRIPTS={name: Markup(script) for name, script in _SCRIPTS.items()},
        FILE_POLICY=FILE_POLICY,
        UNKNOWN_PROJECT=UNKNOWN_PROJECT,
        OF_FORM=OF_FORM,
        PRUNED=PRUNED,
        CHUNK_STEPS=CHUNK_STEPS,
        SHOWN_CHARACTERS_MAX=SHOWN_CHARACTERS_MAX,
        SHOWN_IMAGE_CHARACTERS_MAX=SHOWN_IMAGE_CHARACTERS_MAX,
    )
    return environment
