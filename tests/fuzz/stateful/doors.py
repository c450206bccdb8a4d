"""The same transcripts, brought into two new logs in different ways, give the same reports."""

from eventlog import EventLog, backup, import_transcripts, reparse
from tests.commands import run_command
from tests.fuzz.stateful import evidence
from tests.fuzz.stateful.outside import MISREADINGS, older_parser
from tests.support import write

DOORS = ("another order", "merges", "exports", "no content, then files", "no content, then the log", *MISREADINGS)


def compare(folder, versions, door):
    """`versions` has each file's contents through time, by its path."""
    if door.startswith("no content"):
        versions = {path: contents[-1:] for path, contents in versions.items()}

    def import_files(log, paths):
        for path in paths:
            for content in versions[path]:
                take(log, write(folder / path, content))

    with new_log(folder / "direct.db") as direct, new_log(folder / "indirect.db") as indirect:
        import_files(direct, versions)
        if door == "another order":
            import_files(indirect, reversed(versions))
        elif door in ("merges", "exports"):
            for number, path in enumerate(reversed(versions)):
                with new_log(carried := folder / f"part{number}.db") as part:
                    import_files(part, [path])
                if door == "exports":
                    run_command(part.path, "export", "--to", carried := folder / f"part{number}.jsonl")
                take(indirect, carried)
        elif door.startswith("no content"):
            backup(direct, folder / "hollow.db", content=False)
            take(indirect, folder / "hollow.db")
            if door.endswith("files"):
                import_files(indirect, versions)
            else:
                take(indirect, direct.path)
        else:
            with older_parser(door):
                import_files(indirect, versions)
            assert not reparse(indirect).failed, "REFUSED: the reparse failed"
        what = f"of a plain import (-) and by way of {door!r} (+)"
        evidence.assert_same_reports(evidence.reports(direct.path), evidence.reports(indirect.path), what)
        for session in direct.sessions():
            live = (
                [logged.message.text for logged in log.session(session.session_id).live] for log in (direct, indirect)
            )
            evidence.assert_same_reports(*live, f"{what}, in the live messages of {session.session_id}")


def new_log(path):
    return EventLog(path, synchronous="NORMAL")


def take(log, path):
    summary = import_transcripts(log, path)
    assert not (summary.failed or summary.skipped), f"REFUSED: {summary.notices}"
    return summary
