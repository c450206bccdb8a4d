# Run by test_setup.py, as the first process of its own namespaces.
set -eux
mount -t tmpfs none /run
mount -t cgroup2 none /sys/fs/cgroup
export XDG_RUNTIME_DIR=/run/user/0
mkdir -p /run/systemd/system $XDG_RUNTIME_DIR
env -u CLAUDE_CONFIG_DIR -u EVENTLOG_DB /lib/systemd/systemd --user &
soon() { for _ in $(seq 100); do eval "$1" && return; sleep 0.3; done; return 1; }
soon "systemctl --user show-environment >/dev/null"

eventlog setup --yes
eventlog setup --yes --checkpoint-to kept --prune-before 1d
soon "eventlog search hello | grep hello"
soon "eventlog verify --checkpoint kept"
eventlog status | grep "A watcher is running"
systemctl --user is-enabled eventlog.service eventlog-prune.timer
systemctl --user list-timers | grep "Sun .* 04:00.*eventlog-prune"
systemctl --user start eventlog-prune.service
eventlog verify | grep "1d retention"

eventlog setup --undo --yes
eventlog status | grep "No watcher"
