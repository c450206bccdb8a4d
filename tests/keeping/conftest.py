import pytest


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """claw-code keeps sessions in the current folder, so that must be a scratch one too."""
    folder = tmp_path / "workspace"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder
