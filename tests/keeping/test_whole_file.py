import errno
import os

import pytest

from eventlog.export.whole_file import whole_file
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
    with whole_file(workspace / "free", replace=False) as stream:
        stream.write(b"ours")
    with pytest.raises(FileExistsError), whole_file(workspace / "taken", replace=False):
        (workspace / "taken").write_bytes(b"theirs")
    assert tree(workspace) == {"free": b"ours", "taken": b"theirs"}
