"""Starting a program so that, in playback, a client that ignores proxies gets no further than one that obeys them."""

import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address

from eventlog.adapters.proxy.outside import short_name
from eventlog.adapters.proxy.server import Proxy
from eventlog.replay.player import Player

_MACOS_SANDBOX = (
    "/usr/bin/sandbox-exec",
    "-p",
    "(version 1) (allow default) (deny network-outbound (remote ip)) "
    '(allow network-outbound (remote ip "localhost:*"))',
)


class Fence:
    def __init__(self, proxy: Proxy, player: Player | None) -> None:
        self._proxy, self._player = proxy, player
        self._starter = ThreadPoolExecutor(1)  # Linux filters one thread, and ours must stay free to connect.
        self.refused: dict[str, None] = {}
        self.has_gaps = False  # Whether some connections could not be checked.

    def start(self, program: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
        def start(words: Sequence[str]) -> subprocess.Popen[bytes]:
            return subprocess.Popen(words, env=environment, close_fds=False)

        if self._player is None or self._player.is_live or "*" in self._player.allowed.names:
            return start(program)
        if sys.platform == "linux":
            from eventlog.adapters.proxy import seccomp

            if listener := self._starter.submit(seccomp.filter_this_thread).result():
                arguments = (listener, self.may_connect, self._note_gap)
                threading.Thread(target=seccomp.answer, args=arguments, daemon=True).start()
                return self._starter.submit(start, program).result()
        if sys.platform == "darwin" and not subprocess.run([*_MACOS_SANDBOX, "true"], capture_output=True).returncode:
            return start([*_MACOS_SANDBOX, *program])
        self._note_gap()
        return start(program)

    def may_connect(self, address: IPv4Address | IPv6Address, port: int) -> bool:
        """This machine's own servers stay in reach, except those that are played, such as a gateway to a model."""
        assert self._player
        is_local = address.is_loopback or address.is_unspecified
        names = (str(address), "localhost", "127.0.0.1") if is_local else (str(address),)
        if is_local and (port == self._proxy.port or not any(self._proxy.opens(name, port) for name in names)):
            return True
        allowed = self._player.allowed
        if self._player.is_live or any(allowed.has(name, port) for name in names):
            return True
        if any(str(address) in _addresses_of(name) for name, only in allowed.patterns if only in (None, port)):
            return True
        self.refused[short_name(str(address), port)] = None
        return False

    def _note_gap(self) -> None:
        self.has_gaps = True


def _addresses_of(name: str) -> list[object]:
    with suppress(OSError, UnicodeError):
        return [] if "*" in name else [found[4][0] for found in socket.getaddrinfo(name, None)]
    return []
