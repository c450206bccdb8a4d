import pytest

from tests.code.support import Shop


@pytest.fixture
def shop(tmp_path, log, cli, monkeypatch):
    made = Shop(tmp_path / "work" / "shop", log, cli)
    monkeypatch.chdir(made.folder)
    return made
