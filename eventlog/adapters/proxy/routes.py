"""Base URLs that point at the proxy, for clients that take no other way to it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import httpx2

from eventlog.adapters.proxy.providers import PROVIDERS
from eventlog.errors import BadInput

LOOPBACK = re.compile(r"(127(\.\d+){3}|localhost|\[?::1\]?)(:\d+)?", re.IGNORECASE)
_PREFIXES = {
    variable: provider.name if variable == provider.variable else variable.lower()
    for provider in PROVIDERS
    for variable in (provider.variable, *provider.other_variables)
}


class Route(NamedTuple):
    """What is sent to /`prefix` goes to `upstream`. A program learns of it from `variable`."""

    variable: str
    prefix: str
    upstream: httpx2.URL

    def url_for(self, path: str, query: bytes) -> httpx2.URL:
        base = self.upstream.raw_path.partition(b"?")[0].rstrip(b"/")
        if (self.upstream.host, base, path) == ("api.anthropic.com", b"", "/messages"):
            base = b"/v1"  # Vercel's AI SDK takes the version to be part of the base URL.
        query = b"&".join(filter(None, (self.upstream.query, query)))
        return self.upstream.copy_with(raw_path=(base + path.encode() or b"/") + (b"?" + query if query else b""))


def routes_for(environment: Mapping[str, str]) -> list[Route]:
    """Each variable is forwarded to where it points now, and else to its provider."""
    usual = {provider.variable: provider.address for provider in PROVIDERS}
    addresses = {variable: environment.get(variable, "").strip() or usual.get(variable) for variable in _PREFIXES}
    return [_route(variable, address) for variable, address in addresses.items() if address]


def local_routes(environment: Mapping[str, str]) -> list[Route]:
    """For the variables that name a plain-HTTP or loopback server, which many clients reach with no proxy."""
    routes = []
    for variable in _PREFIXES:
        with suppress(BadInput):  # It is unset, or for the program to complain about.
            routes.append(_route(variable, environment.get(variable, "").strip()))
    return [route for route in routes if route.upstream.scheme == "http" or LOOPBACK.fullmatch(route.upstream.host)]


def _route(variable: str, address: str) -> Route:
    with suppress(httpx2.InvalidURL):
        if (url := httpx2.URL(address)).scheme in ("http", "https") and url.host:
            return Route(variable, _PREFIXES[variable], url)
    raise BadInput(f"{variable} must be an address that begins with http:// or https://")
