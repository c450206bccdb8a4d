"""Short histories that once broke a promise. The steps are the methods of `World`, with their arguments."""

from tests.fuzz.stateful.doors import DOORS
from tests.fuzz.stateful.transcripts import SECRETS
from tests.fuzz.stateful.world import IMPORTED_ID

SECRET = SECRETS[0]


def _imported(file, *shapes, name="desk"):
    return [("grow", file, *shapes), ("import_file", name, file)]


KNOWN = {
    "an id that looks like a correction of another": [
        ("append", "desk", "live", "plain", "job"),
        ("append", "desk", "notes", "plain", "job~2"),
        ("redact_message", "desk", 2),
    ],
    "a text that has the mask in it": [
        ("append", "desk", "live", "secret"),
        ("redact_text", "desk", SECRET),
        *_imported("monday", "literal mask"),
        ("rewrite", "monday", "fill the mask in", 0),
        *_imported("monday", "production"),
    ],
    "a reparse of a text that has the mask in it": [
        ("redact_message", "desk", 0),
        ("grow", "one", "plain", "literal mask"),
        ("import_file", "desk", "one", "miscounts"),
        ("reparse", "desk"),
    ],
    "a line in the place of a pruned one": [
        *_imported("monday", "plain"),
        ("prune", "desk", "chat"),
        ("rewrite", "monday", "replace", 0),
        ("import_file", "desk", "monday"),
    ],
    "a line in the place of a redacted one": [
        *_imported("monday", "plain"),
        ("redact_message", "desk", 2),
        ("rewrite", "monday", "replace", 0),
        ("import_file", "desk", "monday"),
    ],
    "the transcript after a copy without content": [
        *_imported("one", "plain", "command", name="laptop"),
        ("merge_without_content", "desk"),
        ("import_file", "desk", "one"),
        ("restore", "desk", "one"),
    ],
    "the full log after a copy without content": [("merge_without_content", "desk"), ("merge", "desk")],
    "a restore after the last line was lost": [
        *_imported("one", "plain", "plain", "plain"),
        ("salvage", "desk", 4),
        ("restore", "desk", "one"),
    ],
    "an import and a reparse after a salvage": [
        *_imported("one", "plain", "plain", "plain", "plain"),
        ("salvage", "desk", 3),
        ("import_file", "desk", "one"),
        ("reparse", "desk"),
    ],
    "a reparse of a recorded run's transcript": [
        ("grow", "monday", "plain", "plain"),
        ("import_file", "desk", "monday", "miscounts"),
        ("record", "proxied gemini", "plain"),
        ("import_file", "desk", "proxied gemini"),
        ("reparse", "desk"),
    ],
    "a transcript and then the export of its recording": [
        ("record", "proxied gemini", "plain"),
        ("import_file", "laptop", "proxied gemini"),
        ("import_export", "laptop"),
    ],
    "a recorded client and its transcript": [("record", "recorded", "plain"), ("import_file", "desk", "recorded")],
    "an id that looks like an imported one": [("append", "laptop", "live", "plain", IMPORTED_ID), ("merge", "desk")],
    "an interrupted reparse": [
        ("grow", "one", "plain", "plain"),
        ("import_file", "desk", "one", "miscounts"),
        ("grow", "monday", "plain", "plain"),
        ("import_file", "desk", "monday", "miscounts"),
        *(("interrupt_reparse", "desk", drafts) for drafts in range(1, 9)),
        ("reparse", "desk"),
    ],
    "an export by period and then the whole transcript": [
        *_imported("one", "plain", "plain", "plain", "command"),
        ("import_export_since", "laptop", "one", 2),
        ("import_file", "laptop", "one"),
        ("import_export_since", "desk", "one", 1),
    ],
    "an export by period and then a copy without content": [
        *_imported("subagent", "command", "command"),
        ("import_export_since", "laptop", "one", 11),
        ("merge_without_content", "laptop"),
    ],
    "a secret that was a whole message": [
        *_imported("one", "only a secret"),
        ("redact_text", "desk", SECRET),
        *_imported("one", "secret"),
    ],
    "a secret in a new subagent": [
        *_imported("one", "secret"),
        ("redact_text", "desk", SECRET),
        *_imported("subagent", "secret"),
    ],
    "a secret after a prune": [
        *_imported("one", "secret"),
        ("redact_text", "desk", SECRET),
        ("prune", "desk", "one"),
        *_imported("one", "secret"),
    ],
    "a secret in a history that is sent again": [
        ("record", "recorded", "secret"),
        ("redact_text", "desk", SECRET),
        ("record", "recorded", "plain"),
    ],
    "a secret that is appended, pushed and merged until it is lifted": [
        ("append", "desk", "live", "secret"),
        ("redact_text", "desk", SECRET),
        ("append", "desk", "live", "secret"),
        ("grow", "one", "secret"),
        ("push", "desk", "one"),
        ("append", "laptop", "notes", "secret"),
        ("merge", "desk"),
        ("lift_text", "desk", 0),
        ("append", "desk", "live", "secret"),
    ],
    "an excluded project's subfolder": [
        *_imported("subfolder", "plain"),
        ("exclude", "desk"),
        *_imported("subfolder", "plain"),
    ],
    "an append to an excluded project": [
        ("exclude", "desk"),
        ("append", "desk", "client", "plain"),
        ("lift_exclusion", "desk"),
        ("append", "desk", "client", "plain"),
    ],
    "a recording in an excluded project": [("append", "desk", "client", "plain"), ("exclude", "desk")],
    "a merge erases only when it is asked to": [
        ("append", "laptop", "live", "plain"),
        ("merge", "desk"),
        ("prune", "laptop", "live"),
        ("merge", "desk"),
        ("merge_with_erasures", "desk"),
    ],
    "a copy without content of a file with no ids": [
        *_imported("monday", "plain", "plain"),
        ("import_file", "laptop", "monday"),
        ("merge_without_content", "laptop"),
    ],
    "our own messages, back from a log that renamed their session": [
        *_imported("client", "plain", name="laptop"),
        ("append", "desk", "client", "plain", "job"),
        ("merge", "laptop"),
        ("import_file", "desk", "client"),
        ("merge", "desk"),
        ("merge", "laptop"),
    ],
    "a salvage that lost a record's second event": [
        *_imported("one", "plain"),
        ("salvage", "desk", 2),
        ("import_file", "desk", "one"),
    ],
    "a fork whose event has another id here": [
        *_imported("one", "plain", "plain"),
        ("rewrite", "one", "insert", 0),
        ("import_file", "laptop", "one"),
        ("fork", "laptop", "one"),
        ("merge", "desk"),
    ],
    "appended messages before a recorded call": [
        ("append", "desk", "coder", "plain"),
        ("record", "recorded", "plain"),
        ("import_file", "desk", "recorded"),
    ],
    "an answer that was missed, and then cut from its file": [
        ("grow", "subagent", "only a secret", "secret", "other secret"),
        ("import_file", "desk", "subagent"),
        ("rewrite", "subagent", "cut", 3),
        ("grow", "subagent", "secret"),
        ("import_file", "desk", "subagent"),
        ("compare_doors", "misses answers"),
    ],
    "a salvage that lost what a later generation repeats": [
        ("grow", "one", "plain", "other secret", "secret"),
        ("grow", "one", "command", "secret"),
        ("import_file", "desk", "one", "misses answers"),
        ("rewrite", "one", "replace", 8),
        ("import_file", "desk", "one"),
        ("salvage", "desk", 3),
        ("import_file", "desk", "one"),
    ],
    "one file, cut in one log and grown in the other": [
        ("grow", "monday", "plain", "command"),
        ("grow", "monday", "literal mask", "literal mask"),
        ("import_file", "desk", "monday"),
        ("rewrite", "monday", "cut", 5),
        ("grow", "monday", "plain"),
        ("import_file", "laptop", "monday"),
        ("merge", "desk"),
    ],
    "a file whose session a merge renamed": [
        ("grow", "monday", "production", "only a secret", "command"),
        ("import_file", "desk", "monday"),
        ("append", "laptop", "chat", "literal mask", None),
        ("merge", "laptop"),
        ("import_file", "laptop", "monday"),
    ],
    "a reparse of a file that another log had redacted": [
        ("grow", "monday", "only a secret", "plain"),
        ("grow", "monday", "literal mask", "secret", "only a secret"),
        ("grow", "monday", "secret", "plain"),
        ("import_file", "laptop", "monday", "invents"),
        ("redact_word", "laptop", 8),
        ("merge", "desk"),
        ("reparse", "desk"),
    ],
    "an export by period, after content was filled in": [
        ("grow", "tuesday", "command", "secret"),
        ("import_file", "desk", "tuesday"),
        ("merge_without_content", "laptop"),
        ("import_file", "laptop", "tuesday"),
        ("import_export_since", "desk", "chat", 6),
    ],
    "plain SQL after an interrupted reparse": [
        ("grow", "subfolder", "production", "secret"),
        ("grow", "subfolder", "other secret"),
        ("push", "desk", "subfolder"),
        ("grow", "client", "literal mask", "secret", "plain"),
        ("import_file", "desk", "client", "invents"),
        ("grow", "subfolder", "other secret", "other secret"),
        ("import_file", "desk", "subfolder", "miscounts"),
        ("interrupt_reparse", "desk", 10),
    ],
    "a transcript without content beside its recording": [
        ("record", "recorded", "literal mask"),
        ("import_file", "laptop", "recorded"),
        ("merge_without_content", "desk"),
    ],
    "an erasure and an alteration under a checkpoint": [
        *_imported("one", "plain", "command", "secret"),
        ("checkpoint", "desk"),
        ("alter", "desk", "one", 0),
        ("verify", "desk"),
        ("prune", "desk", "one"),
        ("checkpoint", "desk"),
    ],
    "a call that is pushed after a copy without content": [
        ("grow", "client", "plain", "command", "command"),
        ("import_file", "laptop", "client"),
        ("merge_without_content", "desk"),
        ("push", "desk", "client"),
    ],
    "a call that comes back after a salvage": [
        *_imported("subfolder", "plain", "command", "command"),
        *_imported("client", "plain", "command", "command"),
        ("salvage", "desk", 6),
        ("import_file", "desk", "client"),
    ],
    "every door": [
        *_imported("one", "plain", "command", "plain", "plain"),
        ("resume",),
        *_imported("resumed", "plain", "command"),
        *_imported("monday", "plain", "command"),
        *(("compare_doors", door) for door in DOORS),
    ],
}
