"""Installing as a user does. These download packages, so they run only with --long."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support import EXAMPLE, ROOT


@pytest.fixture(autouse=True)
def _only_when_long(request):
    if not request.config.getoption("--long"):
        pytest.skip("needs --long")


def shell(script, folder):
    done = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_readmes_install_command_works_in_a_fresh_clone(tmp_path):
    command = re.search(r"```sh\n(python3 .*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    shown = shell(f"git clone -q '{ROOT}' . && {command}", tmp_path)
    assert "Fix the cart's rounding" in shown
    assert (tmp_path / "example.db").exists()


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_runs_outside_the_checkout(tmp_path, way):
    shutil.copytree(EXAMPLE, tmp_path / "example")
    build = f"pip wheel -q --no-deps '{ROOT}'" if way == "wheel" else "true"
    package = "./*.whl" if way == "wheel" else f"'git+file://{ROOT}'"
    script = f"""
        '{sys.executable}' -m venv venv; . venv/bin/activate; {build}; pip install -q {package}
        eventlog import example; eventlog verify; eventlog tokens --csv
        eventlog serve 2>&1 || true
        python -c 'import eventlog; print([getattr(eventlog, name) for name in eventlog.__all__] and eventlog.__file__)'
    """
    shown = shell(script, tmp_path)
    assert all(text in shown for text in (",747,", "the viewer extra", str(tmp_path / "venv")))
