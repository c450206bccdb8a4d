import click

from eventlog.cli.opening import db_option, open_for_writing
from eventlog.cli.options import one_value_each
from eventlog.recording.tags import tag
from eventlog.reports.filters import read_tag, resolve_session


@click.command("tag")
@click.argument("session")
@click.argument("tags", metavar="KEY=VALUE...", nargs=-1, required=True)
@db_option
def command(session: str, tags: tuple[str, ...]) -> None:
    """Label a session, so that reports can filter and group by the label.

    A new value replaces the key's old one, and KEY= removes the label.

    Example: eventlog tag 3f2a team=billing ticket=142
    """
    log = open_for_writing(create=False)
    labels = one_value_each(map(read_tag, tags))
    tag(log, resolve_session(log, session), {key: value or None for key, value in labels.items()})
