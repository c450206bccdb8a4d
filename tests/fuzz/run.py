"""Fuzz one reader of outside input: python -m tests.fuzz.run NAME FOLDER [SECONDS].

It needs atheris. NAME is a format, such as codex; one of the calls in calls.py, such as gemini/stream; one of the
readers in targets.py, such as run-file; or proxy.

The first input that fails at each place is saved in FOLDER/findings, and the run goes on.
"""

import random
import re
import sys
import traceback
from pathlib import Path

import atheris

from tests.fuzz.mutations import mutate, mutate_text
from tests.support import ROOT, write

_WATCHED = ("formats", "apis", "adapters", "recording", "replay", "changes", "reports", "audit")
with atheris.instrument_imports(include=[f"eventlog.{package}" for package in _WATCHED]):
    from tests.fuzz.targets import target_named

INPUT_BYTES_MAX = 20_000
HANG_S = 20


def fuzz(name, target, folder, seconds):
    inputs, findings = Path(folder, name), Path(folder, "findings")
    for number, raw in enumerate(target.seeds):
        write(inputs / f"seed-{number}", raw)
    words = _words_in(target.package)

    def try_input(raw):
        try:
            target.check(raw)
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
        changed = mutate(raw, target.layout, chance, words) if chance.random() < 0.8 else None
        if changed is None and chance.random() < 0.4:
            changed = mutate_text(raw, chance, words)
        return atheris.Mutate(raw, size_max) if changed is None else changed[:size_max]

    options = [f"-max_total_time={seconds}", f"-max_len={INPUT_BYTES_MAX}", f"-timeout={HANG_S}"]
    atheris.Setup([name, str(inputs), f"-artifact_prefix={folder}/", *options], try_input, custom_mutator=next_input)
    atheris.Fuzz()


def _words_in(package):
    """The strings in a package, and in the APIs' code, which the formats share."""
    folders = {ROOT.joinpath(*package.split(".")), *(ROOT / "eventlog" / "apis").glob("*/")}
    code = "".join(path.read_text() for folder in folders for path in folder.glob("*.py"))
    return sorted(set(re.findall(r'"([\w$<>.-]+)"', code)))


def main(name, folder, seconds="120"):
    with target_named(name) as target:
        fuzz(name, target, folder, seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
