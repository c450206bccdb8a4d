"""Making up a history of steps, running it, and cutting one that fails down to the steps that matter."""

import random
import tempfile
import traceback
from pathlib import Path

from tests.fuzz.stateful.doors import DOORS
from tests.fuzz.stateful.outside import MISREADINGS
from tests.fuzz.stateful.transcripts import SECRETS, SHAPES, new_transcripts
from tests.fuzz.stateful.world import IMPORTED_ID, World

# Each history keeps to one of these groups of files, so that its steps often meet.
CASTS = (
    ("one",),
    ("monday",),
    ("one", "resumed", "subagent"),
    ("monday", "tuesday"),
    ("client", "subfolder"),
    ("codex",),
    ("recorded",),
    ("one", "monday", "client", "recorded"),
)
EVENT_IDS = (None, None, "job", "job~2", "job~3", IMPORTED_ID)

PERIODS = ("import_export_since", "import_export_until")
WRITING = ("grow", "grow", "grow", "rewrite", "import_file", "append", "push", "fork", "reopen")
ERASING = ("redact_text", "redact_word", "lift_text", "redact_message", "redact_sessions", "prune")
MERGING = ("merge", "merge", "merge_with_erasures", "merge_without_content", "import_export", *PERIODS)
MENDING = ("misread", "reparse", "reparse", "interrupt_reparse", "salvage", "rebuild", "restore")
AUDITING = ("checkpoint", "checkpoint", "alter", "verify")
THEMES = {
    "erasing": WRITING + ERASING,
    "merging": WRITING + MERGING,
    "mending": WRITING + MENDING,
    "auditing": WRITING + ERASING + AUDITING + ("merge", "merge_with_erasures", "reparse"),
    "doors": ("grow", "grow", "grow", "rewrite", "compare_doors"),
    "everything": WRITING + ERASING + MERGING + MENDING,
    "a few": WRITING + ERASING + MERGING + MENDING,
}
FEW_MOVES = 5


def make_up(theme, seed, length, *, with_proxy=False):
    chance = random.Random(f"{theme} {seed}")
    cast, steps = CASTS[seed % len(CASTS)], []
    moves = THEMES[theme]
    names = ("desk", "desk", "laptop") if "merge" in moves else ("desk",)
    if theme == "a few":  # Each history has other moves, and repeats them often.
        moves = ("grow", "grow", "import_file", *chance.sample(sorted({*moves} - {"grow", "import_file"}), FEW_MOVES))
    if "client" in cast and "prune" in moves:
        moves += ("exclude", "exclude", "lift_exclusion")
    if cast == ("recorded",) and with_proxy:
        cast = (chance.choice([file for file, transcript in new_transcripts().items() if transcript.recorder]),)
    while len(steps) < length:
        name = chance.choice(names)
        steps += _steps(chance.choice(moves if steps else ["grow"]), name, chance.choice(cast), chance)
    return steps


def _steps(move, name, file, chance):
    shape, choice, family = chance.choice(list(SHAPES)), chance.randrange(12), new_transcripts()[file].family
    own_family = family if chance.random() < 0.7 else chance.choice(("live", "notes"))
    importing = ("import_file", name, file, *([chance.choice(list(MISREADINGS))] if move == "misread" else []))
    if move in ("grow", "misread", "rewrite"):
        if new_transcripts()[file].recorder:
            change = [("record", file, shape)]
        elif move == "rewrite":
            change = [
                ("rewrite", file, chance.choice(("replace", "insert", "drop", "cut", "fill the mask in")), choice)
            ]
        else:
            change = [("resume",)] * (file == "resumed") + [
                ("grow", file, shape, *chance.sample(list(SHAPES), choice % 3))
            ]
        return [*change, importing] if chance.random() < 0.8 else change
    arguments = {
        "append": (name, own_family.replace("run-", "live"), shape, chance.choice(EVENT_IDS)),
        **dict.fromkeys(PERIODS, (name, own_family, choice)),
        "push": (name, file, choice * (choice % 2)),
        "alter": (name, file, choice),
        "redact_text": (name, chance.choice(SECRETS)),
        "compare_doors": (chance.choice(DOORS),),
        **dict.fromkeys(("import_file", "restore"), (name, file)),
        **dict.fromkeys(("fork", "redact_sessions", "prune"), (name, own_family)),
        **dict.fromkeys(("redact_word", "lift_text", "redact_message", "salvage", "interrupt_reparse"), (name, choice)),
    }
    return [(move, *arguments.get(move, (name,)))]


def run(steps):
    """None if every promise holds after every step. Otherwise the steps up to the fault, and what the fault is."""
    with tempfile.TemporaryDirectory() as folder:
        world, done = World(Path(folder)), []
        used = [name for name in world.machines if name == "desk" or any(name in step for step in steps)]
        try:
            for move, *arguments in [*steps, *(("verify", name) for name in used)]:
                done.append((move, *arguments))
                getattr(world, move)(*arguments)
                world.check()
        except AssertionError as error:
            return done, str(error)
        except Exception as error:
            return done, f"{type(error).__name__}: {error}\n{traceback.format_exc()}"
        finally:
            world.close()
    return None


def shorten(steps, fault):
    """Leave out each step without which there is still a fault of the same kind."""
    for index in reversed(range(len(steps) - 1)):
        failure = run(steps[:index] + steps[index + 1 :]) if index < len(steps) else None
        if failure and failure[1].split(":")[0] == fault.split(":")[0]:
            steps, fault = failure
    return steps, fault


def describe(steps, fault):
    return "\n".join(
        [fault, "", "After these steps, which can be added to known.py:", *(f"    {step}," for step in steps)]
    )
