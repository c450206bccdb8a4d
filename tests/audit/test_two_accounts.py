"""The manual's set-up for two accounts, run as it is printed, with the real sudo.

It runs with private mounts and no network, so the accounts and files that it makes vanish with it.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

PRIVATE_SYSTEM = """
    mkdir -m 755 etc etc/sudoers.d
    for name in pam.d security alternatives login.defs nsswitch.conf ld.so.cache; do cp -a "/etc/$name" etc/; done
    echo 'root:x:0:0::/root:/bin/sh' > etc/passwd
    echo 'root:x:0:' > etc/group
    echo 'root:*:::::::' > etc/shadow
    echo "127.0.0.1 localhost $(hostname)" > etc/hosts
    echo '@includedir /etc/sudoers.d' > etc/sudoers
    mount --bind etc /etc
    for folder in /home /usr/local/bin /run /var/log; do mount -t tmpfs -o mode=755 none "$folder"; done
    cd /home
    printf '#!/bin/sh\\nPYTHONPATH=%s exec %s -B -m eventlog "$@"\\n' "$PACKAGES" "$PYTHON" > /usr/local/bin/eventlog
    chmod 755 /usr/local/bin/eventlog
    useradd --create-home dev
    as_dev() { setpriv --reuid dev --regid dev --clear-groups env HOME=/home/dev sh -c "$1"; }
"""
STORY = """
    as_dev 'mkdir -p ~/.claude/projects/shop && cp "$EXAMPLE/release.jsonl" ~/.claude/projects/shop/'
    as_dev "$WATCH"' & echo $! > ~/pid; wait' &
    for _ in $(seq 600); do [ -n "$(find /home/auditor/checkpoints -type f -size +0)" ] && break; sleep 0.1; done
    kill "$(cat /home/dev/pid)"
    wait
    export KEPT=$(find /home/auditor/checkpoints -type f | head -n 1)
    before=$(cat "$KEPT")
    for attempt in 'echo > "$KEPT"' 'rm -f "$KEPT"' 'mv /home/auditor/checkpoints ~' 'sudo -n -u auditor rm "$KEPT"' \\
        'echo >> /usr/local/bin/keep-checkpoint'; do
        as_dev "$attempt" 2>/dev/null && echo "allowed: $attempt" || echo refused
    done
    [ "$(cat "$KEPT")" = "$before" ]
    sh -c "$VERIFY"
    as_dev 'rm ~/.local/share/eventlog/eventlog.db*; eventlog import "$EXAMPLE/release.jsonl"'
    as_dev 'eventlog checkpoint | sudo -n -u auditor /usr/local/bin/keep-checkpoint'
    sh -c "$VERIFY" || echo "exit $?"
"""


def python_for_anyone():
    for name in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        path = Path(name).resolve()
        if path.exists() and all(folder.stat().st_mode & 1 for folder in (*path.parents, *ROOT.parents)):
            return path
    return pytest.skip("other accounts can't run this Python")


@pytest.mark.long
def test_the_agents_account_can_add_checkpoints_but_not_change_them(tmp_path):
    if os.geteuid() or not shutil.which("sudo") or subprocess.run(["unshare", "--mount", "--net", "true"]).returncode:
        pytest.skip("it needs root, sudo and private mounts")
    page = (ROOT / "docs" / "audit.md").read_text()
    (block,) = re.findall(r"^```sh\n(# As root.*?)^```$", page, re.MULTILINE | re.DOTALL)
    set_up, watch, verify = re.split(r"^# As .*\n", block, flags=re.MULTILINE)[1:]
    environment = {
        "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/bin",
        "HOME": str(tmp_path),
        "PYTHON": shlex.quote(str(python_for_anyone())),
        "PACKAGES": shlex.quote(":".join([str(ROOT), *(path for path in sys.path if path.endswith("site-packages"))])),
        "EXAMPLE": str(ROOT / "docs" / "example"),
        "WATCH": watch.strip(),
        "VERIFY": verify,
    }
    command = ["unshare", "--mount", "--net", "bash", "-euc", PRIVATE_SYSTEM + set_up + STORY]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("refused\n") == 5, done.stdout
    whole, replaced = done.stdout.split("DAMAGED")
    assert "no damage" in whole
    assert "No event of the log is newer" in whole
    assert "is of another log" in replaced
    assert replaced.endswith("exit 1\n")
