"""Putting one program behind the proxy, with nothing but variables."""

import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from eventlog.adapters.proxy.certificates import Authority, bundle_variables
from eventlog.adapters.proxy.providers import placeholder_keys
from eventlog.adapters.proxy.routes import Route
from eventlog.adapters.proxy.server import HOST, USER, OneProgram, Proxy
from eventlog.recording.recording import Recording


@contextmanager
def behind_proxy(
    recording: Recording, routes: list[Route], environment: Mapping[str, str]
) -> Iterator[tuple[Proxy, dict[str, str]]]:
    """Serves until the block ends. Gives the proxy, and the environment to start the program in."""
    placeholders = {} if recording.is_live else placeholder_keys(environment, may_go_live=bool(recording.sessions))
    keys = {placeholder: environment[name].strip() for name, placeholder in placeholders.items() if name in environment}
    with tempfile.TemporaryDirectory(prefix="eventlog-run-") as folder:
        program = OneProgram(secrets.token_hex(16), Authority(Path(folder)), keys)
        proxy = Proxy(recording, routes, environment, program)
        (bundle := Path(folder, "roots.pem")).write_text(program.authority.certificate + proxy.outside.roots)
        with proxy.serving():
            address = f"http://{USER}:{program.password}@{HOST}:{proxy.port}"
            # The proxy follows the user's own settings, so nothing needs to go round it.
            own = {name: value for name, value in environment.items() if name.lower() not in ("no_proxy", "all_proxy")}
            own |= dict.fromkeys(("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"), address)
            own |= dict.fromkeys(bundle_variables(environment), str(bundle)) | {"NODE_USE_ENV_PROXY": "1"}
            yield proxy, own | proxy.base_urls | placeholders
