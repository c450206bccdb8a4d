from pathlib import Path

import click

from eventlog.audit.notes import SigningKey
from eventlog.cli.output import warn
from eventlog.errors import BadInput
from eventlog.export.whole_file import whole_file


@click.command("keygen")
@click.argument("file", default="eventlog.key", type=click.Path(path_type=Path))
@click.option("--name", default="eventlog", show_default=True, help="The key's name, which signatures show.")
def command(file: Path, name: str) -> None:
    """Write a new signing key to FILE (default: eventlog.key), and print its verifier key.

    The verifier key is public, and is also written to FILE.pub.

    \b
    eventlog keygen signing.key --name example.com/agents
    """
    key, public = SigningKey.generate(name), Path(f"{file}.pub")
    for path in (file, public):
        if path.exists():
            raise BadInput(f"{path} exists already, and a key is never overwritten")
    for path, text in ((file, key.private_text), (public, key.verifier)):
        with whole_file(path, replace=False) as stream:
            stream.write(f"{text}\n".encode())
    warn(f"Wrote {file} and {public}. Keep {file} where those who can write the log can't read it.")
    click.echo(key.verifier)
