"""The examples in the README and docs run, and print what the pages show. A block fenced as `sh` is not run."""

import os
import re
import shutil
import subprocess
import sys

import click
import pytest

from eventlog.cli import main
from tests import warm
from tests.support import EXAMPLE, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = main.list_commands(click.Context(main))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


@pytest.fixture
def run(tmp_path, is_long, monkeypatch):
    """Runs a command in a scratch folder that has docs/example and docs/demo, with the log in the scratch home."""
    if not is_long:
        monkeypatch.setenv("PATH", f"{warm.program().parent}{os.pathsep}{os.environ['PATH']}")
    for folder in (EXAMPLE, ROOT / "docs" / "demo"):
        shutil.copytree(folder, tmp_path / "docs" / folder.name)

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, input="")
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
        return done.stdout

    return run


def lines(text):
    return [line.rstrip() for line in text.strip().splitlines()]


def shell(run, script):
    """The lines that a terminal would show."""
    return lines(run("bash", "-euo", "pipefail", "-c", f"exec 2>&1\n{script}"))


@pages_with("python")
def test_python_examples_run_in_order(page, run, tmp_path, monkeypatch, is_long):
    program = "\n".join(blocks(page, "python"))
    if is_long:
        run(sys.executable, "-c", program)
    else:  # This process has loaded the SDKs already.
        monkeypatch.chdir(tmp_path)
        exec(compile(program, page.name, "exec"), {"__name__": "__main__"})


@pages_with("bash")
@pytest.mark.long
def test_shell_examples_run_in_order(page, run):
    """A `text` block right after an example is a part of what it prints."""
    if page.name == "README.md":
        run("eventlog", "import", "docs/example")
    printed = shell(run, "\n".join(blocks(page, "bash")))
    for shown in re.findall(r"^```bash\n[^`]*^```\n\n```text\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL):
        assert [line for line in lines(shown) if line not in printed] == []


@pages_with("console")
def test_a_command_prints_what_the_page_shows(page, run):
    run("eventlog", "import", "docs/example")
    for block in blocks(page, "console"):
        for example in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = example.partition("\n")
            assert shell(run, command) == lines(shown) != []


def test_the_demo_needs_no_package(run):
    """After `uv tool install`, the user's Python has none of eventlog's dependencies."""
    run("eventlog", "import", "docs/demo/weather.json")
    assert "snowing" in run("eventlog", "run", "--play", "weather", "--", sys.executable, "-S", "docs/demo/agent.py")


@pages_with("sql")
def test_a_query_returns_what_the_page_shows(page, run):
    if page.name == "cookbook.md":
        pytest.skip("test_cookbook.py checks its answers, on a richer log")
    run("eventlog", "import", "docs/example")
    with_results = re.findall(r"^```sql\n(.*?)^```\n\n```text\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    assert [query for query, _ in with_results] == blocks(page, "sql")
    for query, shown in with_results:
        assert lines(run("eventlog", "sql", "--", query)) == lines(shown)


@pages_with("python pandas")
def test_pandas_reads_the_log(page, run):
    pytest.importorskip("pandas")  # Only .ci/run installs it, and last: sqlite-utils would load it in every test.
    run("eventlog", "--db", "eventlog.db", "import", "docs/example")
    assert "103604" in run(sys.executable, "-c", *blocks(page, "python pandas"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_flag_has_help_and_docs(name):
    command = main.get_command(click.Context(main), name)
    manual = "\n".join(page.read_text() for page in PAGES)
    assert command.help
    assert f"eventlog {name}" in manual
    for option in (each for each in command.params if isinstance(each, click.Option)):
        assert option.help, option.name
        assert max(option.opts, key=len) in manual


def test_the_example_agent_takes_one_module_and_one_line(run, tmp_path, home):
    page = ROOT / "docs" / "architecture.md"
    formats = shutil.copytree(ROOT / "eventlog", tmp_path / "eventlog") / "formats"
    (formats / "wren.py").write_text(*blocks(page, "python agent"))
    registry = (formats / "registry.py").read_text()
    added = "from eventlog.formats import wren\nAGENTS = (\n    wren.AGENT,"
    (formats / "registry.py").write_text(registry.replace("AGENTS = (", added))
    (home / ".wren/chats").mkdir(parents=True)
    (home / ".wren/chats/sums.jsonl").write_text(*blocks(page, "json"))
    run(sys.executable, "-m", "eventlog", "import")
    assert "wren,12,1," in run(sys.executable, "-m", "eventlog", "tokens", "--by", "agent", "--csv")
