"""Having Linux ask us before a program makes a TCP connection. See seccomp_unotify(2).

A network namespace would also cut the program off from this machine's own servers, and neither Docker nor Ubuntu lets
a plain user make one. This guards against accidents. It is no sandbox for a program that wants to get out.
"""

import ctypes
import errno
import os
import platform
import re
import select
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

assert sys.platform == "linux"

Address = IPv4Address | IPv6Address

# For each processor: its name in a filter, and the numbers of the system calls `seccomp` and `connect`.
_PROCESSORS = {"x86_64": (0xC000003E, 317, 42), "aarch64": (0xC00000B7, 277, 203)}
_OLDEST_KERNEL = [5, 5]  # The first that can let a call go on.
# A signal would end the wait for our answer, and Python then takes a socket that never connected for connected.
_HOLD_SIGNALS, _OLDEST_TO_HOLD_SIGNALS = 32, [5, 19]
_IO_URING_SETUP = 425
_LOAD, _SKIP_UNLESS_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _NEW_LISTENER = 38, 1, 8
_RECEIVE, _SEND, _GO_ON = 0xC0502100, 0xC0182101, 1
_QUESTION = struct.Struct("=QI20xQQQ24x")  # Its id, the thread, and the three arguments of `connect`.
_ANSWER = struct.Struct("=Q8xiI")  # The id, an error and flags.
_libc = ctypes.CDLL(None, use_errno=True)


def filter_this_thread() -> int | None:
    """From now on this thread, and all that it starts, must ask. Returns the file to `answer`, or None if it can't."""
    kernel = [int(number) for number in re.findall(r"\d+", platform.release())[:2]]
    if platform.machine() not in _PROCESSORS or kernel < _OLDEST_KERNEL or sys.maxsize < 2**32:
        return None
    processor, seccomp, connect = _PROCESSORS[platform.machine()]
    steps = [
        (_LOAD, 0, 0, 4),  # The processor.
        (_SKIP_UNLESS_EQUAL, 0, 5, processor),
        (_LOAD, 0, 0, 0),  # The system call.
        (_SKIP_UNLESS_EQUAL, 0, 1, connect),
        (_RETURN, 0, 0, _ASK),
        (_SKIP_UNLESS_EQUAL, 0, 1, _IO_URING_SETUP),  # It could connect unasked. Programs do without it.
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    flags = _NEW_LISTENER | (_HOLD_SIGNALS if kernel >= _OLDEST_TO_HOLD_SIGNALS else 0)
    arguments = map(ctypes.c_long, (seccomp, _SET_MODE_FILTER, flags))
    listener: int = _libc.syscall(*arguments, struct.pack("HP", len(steps), ctypes.addressof(code)))
    return listener if listener >= 0 else None


def answer(listener: int, may_connect: Callable[[Address, int], bool], on_unseen: Callable[[], None]) -> None:
    """Answer until nobody is left to ask. A program that hides its memory, as ssh-agent does, is let through."""
    waiting = select.poll()
    waiting.register(listener, select.POLLHUP)
    try:
        # Signals are held only once a question is received, so wait in that call rather than in `poll`.
        while not any(flags & select.POLLHUP for _, flags in waiting.poll(0)):
            question = ctypes.create_string_buffer(_QUESTION.size)
            if _libc.ioctl(listener, ctypes.c_ulong(_RECEIVE), question):  # The caller was interrupted.
                continue
            question_id, *call = _QUESTION.unpack(question.raw)
            destination = None
            with suppress(OSError, ValueError):  # The caller has gone, or Linux will refuse its arguments.
                try:
                    destination = _tcp_destination(*call)
                except PermissionError:
                    on_unseen()
            verdict = (0, _GO_ON) if destination is None or may_connect(*destination) else (-errno.ENETUNREACH, 0)
            _libc.ioctl(listener, ctypes.c_ulong(_SEND), _ANSWER.pack(question_id, *verdict))
    finally:
        os.close(listener)


def _tcp_destination(thread: int, descriptor: int, pointer: int, length: int) -> tuple[Address, int] | None:
    if b"TCP" not in os.getxattr(f"/proc/{thread}/fd/{descriptor}", "system.sockprotoname"):
        return None
    with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
        memory.seek(pointer)
        raw = memory.read(min(length, 24))
    family, port = int.from_bytes(raw[:2], sys.byteorder), int.from_bytes(raw[2:4])
    if family == socket.AF_INET6:
        address = IPv6Address(raw[8:24])
        return address.ipv4_mapped or address, port
    return (IPv4Address(raw[4:8]), port) if family == socket.AF_INET else None
