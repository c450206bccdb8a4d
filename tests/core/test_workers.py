import os
import pickle
import signal
import subprocess
import sys
import time

import pytest

from eventlog.errors import EventLogError
from eventlog.workers import Workers, usable_cores

BUSY_PROGRAM = """
import os, time
from eventlog.workers import Workers

with Workers(1) as workers:
    print(workers.submit(os.getpid).result(), flush=True)
    workers.submit(time.sleep, 600).result()
"""


def test_work_is_done_elsewhere_and_its_errors_come_back():
    with Workers(2) as workers:
        assert workers.submit(os.getpid).result() != os.getpid()
        assert workers.submit(print, "a stray line", "x" * 100_000).result() is None
        with pytest.raises(ZeroDivisionError):
            workers.submit(divmod, 1, 0).result()
        answers = [workers.submit(bytes, size) for size in (2**20, 0, 3)]
        assert [len(answer.result()) for answer in answers] == [2**20, 0, 3]


def test_with_no_workers_the_work_is_done_here():
    with Workers(0) as workers:
        assert workers.submit(os.getpid).result() == os.getpid()


def test_a_worker_that_dies_fails_all_of_its_work():
    with Workers(1) as workers:
        for answer in (workers.submit(os._exit, 1), workers.submit(os.getpid)):
            with pytest.raises(EventLogError, match="ended early"):
                answer.result()


def test_leaving_the_block_does_not_wait_for_the_work():
    with Workers(1) as workers:
        answer = workers.submit(time.sleep, 600)
    assert answer.cancelled() or answer.exception()


def test_a_program_that_embeds_python_starts_no_copy_of_itself(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert usable_cores() == 1


@pytest.mark.parametrize("stop", ["kill", pytest.param("Ctrl-C", marks=pytest.mark.posix)])
def test_a_worker_ends_with_its_program_which_needs_no_main_guard(tmp_path, stop):
    (script := tmp_path / "program.py").write_text(BUSY_PROGRAM)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    program = subprocess.Popen([sys.executable, script], **pipes, text=True, start_new_session=True)
    assert int(program.stdout.readline()) != program.pid
    program.kill() if stop == "kill" else os.killpg(program.pid, signal.SIGINT)
    output, errors = program.communicate(timeout=30)  # The worker holds standard error open for as long as it lives.
    assert (output, errors.count("Traceback")) == ("", stop == "Ctrl-C")


def test_a_worker_whose_answer_nobody_takes_ends_without_a_word(capfd):
    with Workers(1) as workers:
        process = workers._workers[0].process
        process.stdout.close()
        process.stdin.write(pickle.dumps((os.getpid, ())))
        process.stdin.flush()
        assert process.wait(timeout=30) == 0
    assert capfd.readouterr().err == ""
