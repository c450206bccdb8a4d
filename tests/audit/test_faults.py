import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from eventlog import ConversationMessage, EventLog, checkpoint, verify
from tests.audit.support import SECRET, everything_in, fill, python
from tests.support import ROOT, claude_prompt, jsonl, message, write

WAL_BYTES_MAX = 32 * 2**20
NOBODY = 65534

# Root ignores file modes. It gives that up only after the imports, whose files may be root's alone.
UNPRIVILEGED = f"""
import os, sys
import cattrs.gen, sqlite_utils, genai_prices, encodings.utf_8_sig, encodings.utf_16_be
import eventlog.audit.redaction, eventlog.formats.registry
from eventlog.cli import main
from eventlog.cli.commands import append, checkpoint, redact, verify
if os.getuid() == 0:
    os.setgid({NOBODY})
    os.setuid({NOBODY})
main(sys.argv[1:])
"""


def run(module, *arguments, **options):
    done = python("-m", f"tests.audit.{module}", *arguments, cwd=ROOT, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    print(done.stdout)
    return json.loads(done.stdout)


def assert_clear_error(done):
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith(("Error: ", "Remains: "))


def test_kills_at_random_moments_lose_nothing(tmp_path, is_long):
    kills = 1000 if is_long else 6
    figures = run("kills", tmp_path, kills, 7)
    assert figures["merge kills"] == kills // 6


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
@pytest.mark.long
@pytest.mark.parametrize("operation", ["prune", "redact", "import", "merge"])
def test_a_kill_at_each_write_and_sync_loses_nothing(tmp_path, operation):
    shim = tmp_path / "stop_at.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, ROOT / "tests/audit/stop_at.c", "-ldl"], check=True)
    figures = run("stops", tmp_path, operation, "edges", env=os.environ | {"LD_PRELOAD": shim})
    assert figures["stops"] > figures["syncs"] > 0


def test_sixteen_writers_and_their_followers_agree(tmp_path, is_long):
    appends = 1000 if is_long else 40
    figures = run("crowd", tmp_path, 16, appends)
    assert figures["events"] == 16 * appends
    assert figures["wal_bytes"] < WAL_BYTES_MAX
    with EventLog(tmp_path / "crowd.db", read_only=True) as log:
        assert verify(log).ok


def file_size_limit(room):
    resource = pytest.importorskip("resource")
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))


def with_room(path, room, *arguments, stdin=""):
    """Runs the command where the system lets no file grow past `room` bytes."""
    return python("-B", "-m", "eventlog", "--db", path, *arguments, input=stdin, preexec_fn=file_size_limit(room))


@pytest.mark.parametrize("command", ["append", "import", "rebuild", "redact", "prune", "merge", "backup"])
@pytest.mark.long
def test_a_full_disk_gives_a_clear_error_and_leaves_the_log_whole(command, db_path, tmp_path, cli):
    with EventLog(db_path) as log:
        fill(log, tmp_path)
        before = checkpoint(log)
    noise = os.urandom(100_000).hex()
    with EventLog(tmp_path / "other.db") as other:
        other.append("s3", ConversationMessage.user_text(noise))
    arguments, stdin = {
        "prune": (["--before", "2100-01-01", "--yes"], ""),
        "merge": ([other.path], ""),
        "append": (["s3"], jsonl(message("user", noise)).decode()),
        "import": ([write(tmp_path / "big.jsonl", claude_prompt("u9", noise, session="s3"))], ""),
        "rebuild": ([], ""),
        "redact": (["--text-file", "-", "--yes"], SECRET),
        "backup": ([tmp_path / "copies" / "copy.db"], ""),
    }[command]
    command = command.replace("merge", "import")
    assert_clear_error(with_room(db_path, 40_000, command, *arguments, stdin=stdin))
    assert list(tmp_path.glob("copies/*")) == []
    with EventLog(db_path) as log:
        assert verify(log, checkpoint=before).ok
        assert log.position == 8
    cli(command, *arguments, stdin=stdin)


def test_a_redaction_with_no_room_to_erase_says_so_and_can_be_finished(db_path, tmp_path, cli):
    with EventLog(db_path) as log:
        fill(log, tmp_path)
        big = write(tmp_path / "big.jsonl", claude_prompt("u9", "hi", session="s3", x=os.urandom(10**6).hex()))
    cli("import", big)
    done = with_room(db_path, 500_000, "redact", "--text-file", "-", "--yes", stdin=SECRET)
    assert_clear_error(done)
    assert "old bytes are still in the file" in done.stderr
    cli("redact", "--text-file", "-", "--yes", stdin=SECRET)
    with EventLog(db_path) as log:
        assert SECRET.encode() not in everything_in(log)
        assert verify(log).ok


def test_no_room_for_the_fresh_fold_is_not_called_damage(log):
    log.append("s1", *(ConversationMessage.user_text(os.urandom(5000).hex(" ", 4)) for _ in range(40)))
    log.catch_up()
    small_cache = "import eventlog.audit.refold as r, eventlog.cli as c; r._SCRATCH_CACHE_KIB = 1; c.main()"
    done = python("-B", "-c", small_cache, "--db", log.path, "verify", preexec_fn=file_size_limit(40_000))
    assert_clear_error(done)
    assert ("in the temporary folder" in done.stderr, done.stdout) == (True, "")


@pytest.fixture
def public_folder():
    """A folder that any user can reach, which pytest's are not."""
    folder = Path(tempfile.mkdtemp())
    yield folder
    folder.chmod(0o700)
    shutil.rmtree(folder)


@pytest.mark.parametrize("folder_mode", [0o555, 0o777], ids=["folder too", "file alone"])
@pytest.mark.long
def test_a_read_only_log_refuses_writes_and_still_verifies(folder_mode, public_folder, tmp_path):
    path = public_folder / "agent.db"
    with EventLog(path) as log:
        fill(log, tmp_path)
    Path(f"{path}-lock").unlink()
    path.chmod(0o444)
    public_folder.chmod(folder_mode)
    before = path.read_bytes()

    def unprivileged(*arguments, stdin=""):
        return python("-c", UNPRIVILEGED, "--db", path, *arguments, input=stdin)

    assert_clear_error(unprivileged("append", "s2", stdin=jsonl(message("user", "more")).decode()))
    assert_clear_error(unprivileged("redact", "--position", 7, "--yes"))
    verified = unprivileged("verify")
    assert "Verified 8 events" in verified.stdout, verified.stdout + verified.stderr
    assert unprivileged("checkpoint").stdout.splitlines()[1] == "8"
    assert path.read_bytes() == before


def test_a_backup_of_a_busy_log_is_whole_and_private(filled, tmp_path, cli):
    writing = "import sys, eventlog as e\nlog = e.EventLog(sys.argv[1])\nm = e.ConversationMessage.user_text('x')\n"
    writing += "log.append('busy', m, m)\nprint(flush=True)\nwhile True: log.append('busy', m, m)"
    before, copy = checkpoint(filled), tmp_path / "copies" / "copy.db"
    with subprocess.Popen([sys.executable, "-c", writing, filled.path], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            assert "verified" in cli("backup", copy).stdout
        finally:
            writer.kill()
    assert list(copy.parent.iterdir()) == [copy]
    assert copy.stat().st_mode & 0o777 == 0o600
    with EventLog(copy) as log:
        assert verify(log, checkpoint=before).ok
        assert log.position > 8
        assert log.session("busy").version % 2 == 0
        assert verify(filled, checkpoint=checkpoint(log)).ok
