import errno
import os
import subprocess
import sys

import pytest

from eventlog.export.whole_file import whole_file
from eventlog.store.drafts import draft_folder
from tests.keeping.support import tree


def test_a_file_appears_only_when_it_is_whole(workspace):
    with whole_file(workspace / "f") as stream:
        stream.write(b"new")
        assert not (workspace / "f").exists()
    assert tree(workspace) == {"f": b"new"}


def test_an_interruption_leaves_the_old_file_and_nothing_else(workspace):
    (workspace / "f").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), whole_file(workspace / "f") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert tree(workspace) == {"f": b"old"}


@pytest.mark.parametrize("has_links", [True, False])
def test_without_replace_a_file_that_came_meanwhile_is_kept(has_links, workspace, monkeypatch):
    def no_links(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_links:
        monkeypatch.setattr(os, "link", no_links)
        monkeypatch.setattr("eventlog.export.whole_file._nameless_file", lambda _: None)
    with whole_file(workspace / "free", replace=False) as stream:
        stream.write(b"ours")
    with pytest.raises(FileExistsError), whole_file(workspace / "taken", replace=False):
        (workspace / "taken").write_bytes(b"theirs")
    assert tree(workspace) == {"free": b"ours", "taken": b"theirs"}


@pytest.mark.parametrize("making", ["whole_file(path)", "whole_file(path, replace=False)", "new_log_file(path)"])
def test_a_killed_writer_leaves_no_copy(workspace, making):
    script = f"""
import os, pathlib, sys
from eventlog.audit.backups import new_log_file
from eventlog.export.whole_file import whole_file
path = pathlib.Path(sys.argv[1])
with {making} as draft:
    draft.write_bytes(b"secret") if isinstance(draft, pathlib.Path) else (draft.write(b"secret"), draft.flush())
    os.kill(os.getpid(), 9)
"""
    # Capturing the output also waits for the process that tidies up, which shares the pipes.
    done = subprocess.run([sys.executable, "-c", script, workspace / "f"], capture_output=True)
    assert (done.returncode, list(workspace.iterdir())) == (-9, [])


def test_a_draft_that_a_power_cut_left_is_removed_but_not_one_in_use(workspace):
    (workspace / "eventlog-unfinished-abcd1234").mkdir()
    (workspace / "eventlog-unfinished-abcd1234" / "copy.db").write_bytes(b"secret")
    with draft_folder(workspace) as folder:
        (folder / "draft").write_bytes(b"in use")
        with draft_folder(workspace):
            assert list(filter(None, tree(workspace).values())) == [b"in use"]
