"""The matcher takes a shortcut through the repeats of a growing file, which must change nothing."""

import json
import random

from eventlog.ingest.matching import Matcher
from eventlog.model.event import Event
from tests.support import message


def random_history(chance):
    said, standing = [], []
    for position in range(chance.randrange(3, 25)):
        kind = chance.choice(["message", "message", "repeat", "repeat", "retraction"]) if said else "message"
        if kind == "message":
            said.append(f"e{position}")
            standing = [*standing, said[-1]]
        elif chance.random() < 0.25:
            standing = chance.choices(said, k=chance.randrange(len(said) + 1))
        form = message("user", chance.choice("abc")) if kind == "message" else {"event_ids": standing}
        yield Event(position, "s", position, f"e{position}", kind, None, "", json.dumps(form))


def knowledge(matcher):
    links = {(last and last.event_id, key): each.event_id for (last, key), each in matcher._index.following.items()}
    alike = {key: [each.event_id for each in found] for key, found in matcher._index.by_key.items()}
    return links, alike, {event_id: (each.order, each.is_retracted) for event_id, each in matcher.by_id.items()}


def test_events_teach_the_same_all_at_once_as_one_by_one():
    for seed in range(500):
        events, one_by_one = list(random_history(random.Random(seed))), Matcher(has_redactions=False)
        for event in events:
            one_by_one.learn([event])
        assert knowledge(Matcher(has_redactions=False).learn(events)) == knowledge(one_by_one), seed
