"""The way out of the proxy. It leads where the program would have gone, and in playback it is shut."""

import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from ipaddress import ip_address, ip_network
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import anyio
import httpx2
from anyio.abc import ByteStream
from python_socks import ProxyError, ProxyType
from python_socks.async_.anyio.v2 import Proxy

from eventlog.adapters.proxy.certificates import trusted_roots
from eventlog.errors import BadInput, EventLogError
from eventlog.replay.runs import host_name

CONNECT_TIMEOUT_S = 30
_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Refused(EventLogError):
    """Playback does not let this connection out."""


class Outside(httpx2.AsyncBaseTransport):
    """It goes through the user's own proxy, and trusts the roots that the program did."""

    def __init__(self, environment: Mapping[str, str], is_open: Callable[[str, int], bool]) -> None:
        self._environment, self._is_open = dict(environment), is_open
        self._proxies = {scheme: _users_proxy(environment, scheme) for scheme in ("http", "https")}
        self._transports: dict[tuple[httpx2.URL | None, str], httpx2.AsyncHTTPTransport] = {}
        self.refused: dict[str, None] = {}

    @cached_property
    def roots(self) -> str:
        return trusted_roots(self._environment)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(cadata=self.roots)
        context.set_default_verify_paths()
        return context

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        scheme = request.url.scheme
        proxy = self._way_to(request.url.host, port_of(request.url), scheme)
        if (proxy, scheme) not in self._transports:
            # Loading the roots takes longer than many a call, so plain HTTP gets a context that trusts nobody.
            self._transports[proxy, scheme] = httpx2.AsyncHTTPTransport(
                verify=self._tls if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                proxy=proxy and httpx2.Proxy(proxy, ssl_context=self._tls if proxy.scheme == "https" else None),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            )
        # How long to wait for an answer is for the program to decide: it hangs up when it has had enough.
        request.extensions["timeout"] = httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S).as_dict()
        if proxy:  # It needs the whole address as the target.
            request.extensions.pop("target", None)
        return await self._transports[proxy, scheme].handle_async_request(request)

    async def connect(self, host: str, port: int) -> ByteStream:
        """A connection to tunnel bytes through. Raises Refused or OSError."""
        proxy = self._way_to(host, port, "http" if port == 80 else "https")
        if proxy is None:
            with anyio.fail_after(CONNECT_TIMEOUT_S):
                return await anyio.connect_tcp(host, port)
        is_socks = proxy.scheme.startswith("socks")
        way = Proxy(
            ProxyType.SOCKS5 if is_socks else ProxyType.HTTP,
            proxy.host,
            proxy.port or _PROXY_PORTS[proxy.scheme],
            proxy.username or None,
            proxy.password or None,
            rdns=True,
            proxy_ssl=self._tls if proxy.scheme == "https" else None,
        )
        try:
            return (await way.connect(host, port, timeout=CONNECT_TIMEOUT_S)).anyio_stream
        except ProxyError as error:
            raise OSError(str(error)) from None

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    def _way_to(self, host: str, port: int, scheme: str) -> httpx2.URL | None:
        """The user's proxy for a host, if it has one."""
        if not self._is_open(host, port):
            self.refused[name := short_name(host, port)] = None
            raise Refused(f"playback does not connect to {name}; `--allow {name}` lets the program through")
        if self._proxies[scheme] is None:
            return None
        exceptions = _variable(self._environment, "no_proxy")
        if proxy_bypass_environment(host_name(host, port), {"no": exceptions}) or _is_in_network(host, exceptions):
            return None
        return self._proxies[scheme]


def port_of(url: httpx2.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def short_name(host: str, port: int) -> str:
    return host_name(host, None if port in (80, 443) else port)


def _variable(environment: Mapping[str, str], name: str) -> str:
    return (environment.get(name) or environment.get(name.upper()) or "").strip()


def _users_proxy(environment: Mapping[str, str], scheme: str) -> httpx2.URL | None:
    name = next((name for name in (f"{scheme}_proxy", "all_proxy") if _variable(environment, name)), None)
    if name is None:
        return None
    address = _variable(environment, name).replace("socks://", "socks5://", 1)  # As GNOME spells it.
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(address if "://" in address else f"http://{address}")
        if url.scheme in _PROXY_PORTS and url.host:
            return url
    raise BadInput(f"{name.upper()} must be the address of an HTTP or SOCKS5 proxy, such as http://proxy:3128")


def _is_in_network(host: str, networks: str) -> bool:
    """No company's proxy can reach this machine's loopback, whatever NO_PROXY says."""
    for network in ("127.0.0.0/8", "::1", *networks.split(",")):
        with suppress(ValueError):
            if ip_address(host) in ip_network(network.strip(), strict=False):
                return True
    return host == "localhost"
