import os
import signal
import time
from contextlib import suppress
from typing import Any

import click

from eventlog.cli.output import warn
from eventlog.cli.recording import Choices, print_summary, recording_options
from eventlog.model.payloads import SessionDetails
from eventlog.replay.runs import Hosts

USUAL_PORT = 8412


@click.command("proxy")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=USUAL_PORT,
    metavar="N",
    help=f"The port; 0 is any free one. Default: {USUAL_PORT}.",
)
@recording_options
def command(port: int, **options: Any) -> None:
    """Record or play back the model calls of programs that you start yourself.

    It prints the variables that send a program's calls here, and serves until Ctrl-C. Calls go on to where those
    variables point in the proxy's own environment, or else to the provider.

    Example: eventlog proxy --tag team=billing
    """
    from eventlog.adapters.proxy.routes import routes_for
    from eventlog.adapters.proxy.server import Proxy

    routes = routes_for(os.environ)
    recording = Choices(**options).recording(SessionDetails(), {}, is_one_run=False, hosts=Hosts(), allowed=Hosts())
    proxy = Proxy(recording, routes, os.environ)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with proxy.serving(port), suppress(KeyboardInterrupt):
        click.echo("\n".join(f"export {name}={address}" for name, address in proxy.base_urls.items()))
        warn("Set these where your program runs. Ctrl-C stops the proxy.")
        while True:
            time.sleep(3600)
    print_summary(recording, "A program that ignores the base-URL variables goes round the proxy.")
