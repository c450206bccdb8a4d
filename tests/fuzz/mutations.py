"""Changes to an input. Changing bytes alone seldom gets past a JSON parser, or finds what is slow."""

import copy
import json

from tests.support import jsonl

ODD_VALUES = (
    *(None, True, False, 0, -1, 1.5, 10**13, 10**30, 1e308, float("nan"), float("inf")),
    *("", " ", "\n", "\0", "\ud83d", "é", "$redactions", "../x", "x" * 600, "0001-01-01T00:00:00+14:00"),
    *([], {}, [None], [[]], [{}], ["x"], {"type": []}, {"exact": "x"}),
)


def mutate(raw, layout, chance, words):
    """The file with one value changed, or None if it is not JSON. `words` are strings that parsers look for."""
    try:
        records = _read(raw, layout)
    except (ValueError, RecursionError):
        return None
    places = list(_places(records))
    if not places:
        return None
    (parent, key), (other, other_key) = chance.choice(places), chance.choice(places)
    value = chance.choice([chance.choice(ODD_VALUES), chance.choice(words), other[other_key]])
    match chance.randrange(6):
        case 0:
            del parent[key]
        case 1 if isinstance(parent, dict):
            parent[chance.choice(words)] = copy.deepcopy(value)
        case 1:
            parent.insert(key, copy.deepcopy(chance.choice(parent)))
        case 2:
            records.insert(chance.randrange(len(records) + 1), copy.deepcopy(chance.choice(records)))
            records.pop(chance.randrange(len(records)))
        case _:
            parent[key] = copy.deepcopy(value)
    return jsonl(*records)


def mutate_text(raw, chance, words):
    """The text with a word put in, or with a piece of it repeated, which shows a reader that takes too long."""
    start = chance.randrange(len(raw) + 1)
    repeated = raw[start : start + chance.randint(1, 12)] * chance.choice([2, 2, 2, 30, 1500])
    return raw[:start] + chance.choice([repeated, chance.choice(words).encode()]) + raw[start:]


def with_each_value_replaced(raw, layout):
    """The file, once for each of its values and each odd value that could stand there."""
    records = _read(raw, layout)
    for parent, key in list(_places(records)):
        original = parent[key]
        for parent[key] in ODD_VALUES:
            yield jsonl(*records)
        parent[key] = original


def _read(raw, layout):
    return [json.loads(each) for each in (raw.splitlines() if layout == "lines" else [raw])]


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
