"""Fuzz one format's parser: python -m tests.fuzz.run FORMAT FOLDER [SECONDS]. It needs atheris.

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

with atheris.instrument_imports(include=["eventlog.formats"]):
    from eventlog.formats.registry import FORMATS

from eventlog import EventLog
from tests.formats.corpus import CORPUS
from tests.fuzz.mutations import mutate
from tests.fuzz.oracle import check_import, check_parser
from tests.support import ROOT, write

# An import into a new log takes as long as dozens of runs of a parser.
IMPORT_ONE_IN = 25
INPUT_BYTES_MAX = 20_000
HANG_S = 60


def main(name, folder, seconds="120"):
    format_class = next(each for each in FORMATS if each.name == name)
    seeds = {path: raw for path, raw in CORPUS.items() if path.startswith(f"{name}/")}
    inputs, findings = Path(folder, name), Path(folder, "findings")
    for number, raw in enumerate(seeds.values()):
        write(inputs / f"seed-{number}", raw)
    code = "".join(path.read_text() for path in (ROOT / "eventlog" / "formats").glob("*.py"))
    words = sorted(set(re.findall(r'"([\w$<>-]+)"', code)))

    def try_input(raw):
        try:
            check_parser(format_class, Path(min(seeds)), raw)
            if zlib.crc32(raw) % IMPORT_ONE_IN == 0:
                with TemporaryDirectory() as scratch, EventLog(Path(scratch, "log.db"), synchronous="NORMAL") as log:
                    check_import(log, write(Path(scratch, min(seeds)), raw))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            finding = findings / f"{name}-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not finding.exists():
                write(finding, raw)
                traceback.print_exc()

    def next_input(raw, size_max, seed):
        chance = random.Random(seed)
        changed = mutate(raw, format_class.layout, chance, words) if chance.random() < 0.8 else None
        return atheris.Mutate(raw, size_max) if changed is None else changed[:size_max]

    options = [f"-max_total_time={seconds}", f"-max_len={INPUT_BYTES_MAX}", f"-timeout={HANG_S}"]
    atheris.Setup([name, str(inputs), f"-artifact_prefix={folder}/", *options], try_input, custom_mutator=next_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
