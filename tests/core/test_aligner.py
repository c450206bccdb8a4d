"""The aligner takes a shortcut through the repeats of a growing file, which must change nothing."""

import json
import random

from eventlog.ingest.align import Aligner
from eventlog.model.event import Event
from eventlog.store.erasures import Erasures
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


def knowledge(aligner):
    links = {
        (last and last.event.event_id, key): each.event.event_id
        for (last, key), each in aligner._index.following.items()
    }
    alike = {key: [each.event.event_id for each in found] for key, found in aligner._index.by_key.items()}
    return links, alike, {event_id: (each.order, each.is_retracted) for event_id, each in aligner.by_id.items()}


def test_events_teach_the_same_all_at_once_as_one_by_one(log):
    for seed in range(500):
        events, one_by_one = list(random_history(random.Random(seed))), Aligner(Erasures(log.store))
        for event in events:
            one_by_one.learn([event])
        assert knowledge(Aligner(Erasures(log.store)).learn(events)) == knowledge(one_by_one), seed
