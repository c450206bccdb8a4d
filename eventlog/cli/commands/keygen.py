from pathlib import Path

import click

from eventlog.audit.checkpoints import origin_of
from eventlog.audit.notes import SigningKey
from eventlog.cli.auditing import open_as_it_is
from eventlog.cli.opening import db_option, log_path
from eventlog.cli.output import warn
from eventlog.errors import BadInput
from eventlog.export.whole_file import whole_file


@click.command("keygen")
@click.argument("file", default="eventlog.key", type=click.Path(path_type=Path))
@click.option("--name", help="The key's name. Default: the origin of the log's checkpoints, or eventlog with no log.")
@db_option
def command(file: Path, name: str | None) -> None:
    """Write a new signing key to FILE (default: eventlog.key), and print its verifier key.

    The verifier key is public, and is also written to FILE.pub.

    \b
    eventlog keygen signing.key
    """
    if name is None:
        name = origin_of(open_as_it_is().log_id) if Path(log_path()).exists() else "eventlog"
    key, public = SigningKey.generate(name), Path(f"{file}.pub")
    for path in (file, public):
        if path.exists():
            raise BadInput(f"{path} exists already, and a key is never overwritten")
    for path, text in ((file, key.private_text), (public, key.verifier)):
        with whole_file(path, replace=False) as stream:
            stream.write(f"{text}\n".encode())
    warn(f"Wrote {file} and {public}. Keep {file} where those who can write the log can't read it.")
    click.echo(key.verifier)
