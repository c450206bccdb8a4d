"""Fuzz one format's parser, or one kind of model call: python -m tests.fuzz.run NAME FOLDER [SECONDS].

It needs atheris. NAME is a format, such as codex, or one of the calls in calls.py, such as gemini/stream.

The first input that fails at each place is saved in FOLDER/findings, and the run goes on.
"""

import random
import re
import sys
import traceback
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["eventlog.formats", "eventlog.apis"]):
    from eventlog.apis.registry import APIS
    from eventlog.formats.registry import FORMATS

from eventlog import EventLog
from tests.fuzz.calls import CALLS, check_call, check_recording
from tests.fuzz.mutations import mutate
from tests.fuzz.oracle import check_import, check_parser
from tests.fuzz.seeds import SEEDS
from tests.support import ROOT, write

# An import into a new log takes as long as dozens of runs of a parser.
IMPORT_ONE_IN = 25
INPUT_BYTES_MAX = 20_000
HANG_S = 60


def main(name, folder, seconds="120"):
    format_class = None if name in CALLS else next(each for each in FORMATS if each.name == name)
    seeds = {p: raw for p, raw in SEEDS.items() if p.startswith(f"{name}/")} if format_class else {name: CALLS[name]}
    inputs, findings = Path(folder, name), Path(folder, "findings")
    for number, raw in enumerate(seeds.values()):
        write(inputs / f"seed-{number}", raw)
    layout = format_class.layout if format_class else "lines"
    words = _words_in(format_class or APIS[name.partition("/")[0]])

    def check(raw):
        if format_class:
            check_parser(format_class, Path(min(seeds)), raw)
        else:
            check_call(name, raw)
        if zlib.crc32(raw) % IMPORT_ONE_IN == 0:
            with TemporaryDirectory() as scratch, EventLog(Path(scratch, "log.db"), synchronous="NORMAL") as log:
                if format_class:
                    check_import(log, write(Path(scratch, min(seeds)), raw))
                else:
                    check_recording(log, name, raw)

    def try_input(raw):
        try:
            check(raw)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            finding = (
                findings / f"{name.replace('/', '-')}-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            )
            if not finding.exists():
                write(finding, raw)
                traceback.print_exc()

    def next_input(raw, size_max, seed):
        chance = random.Random(seed)
        changed = mutate(raw, layout, chance, words) if chance.random() < 0.8 else None
        return atheris.Mutate(raw, size_max) if changed is None else changed[:size_max]

    options = [f"-max_total_time={seconds}", f"-max_len={INPUT_BYTES_MAX}", f"-timeout={HANG_S}"]
    atheris.Setup([name, str(inputs), f"-artifact_prefix={folder}/", *options], try_input, custom_mutator=next_input)
    atheris.Fuzz()


def _words_in(parser):
    """The strings in a parser's package, and in the APIs' code, which the formats share."""
    folders = {Path(sys.modules[parser.__module__].__file__).parent, *(ROOT / "eventlog" / "apis").glob("*/")}
    code = "".join(path.read_text() for folder in folders for path in folder.glob("*.py"))
    return sorted(set(re.findall(r'"([\w$<>.-]+)"', code)))


if __name__ == "__main__":
    main(*sys.argv[1:])
