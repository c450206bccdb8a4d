"""The projections that earlier releases made. A log keeps them until it is next opened for writing.

Before changing a projection that has been released, raise its version and describe the released one here.
"""

import hashlib
import zlib
from itertools import chain, product
from typing import NamedTuple


class Released(NamedTuple):
    name: str
    version: int | None  # None for `costs`, whose version follows the installed prices.
    definitions: dict[str, str]  # The `fingerprint` of each of its tables, views and indexes.
    documented: dict[str, str]  # The columns of each table or view that a fresh fold must still agree with.
    rows: str = "1"  # Which of their rows.

    def has_version(self, version: object) -> bool:
        if self.version is not None:
            return version == self.version
        # It is a checksum of the fold's version and the release of genai-prices. Any other number was made up.
        releases = product(range(10), range(100), range(200), range(1, 10))
        names = (b"%d genai_prices-%d.%d.%d.dist-info" % (fold, *release) for *release, fold in releases)
        return isinstance(version, int) and version in map(
            zlib.crc32, chain([b"%d" % fold for fold in range(1, 10)], names)
        )


def fingerprint(sql: str) -> str:
    return hashlib.sha256(sql.encode(errors="surrogateescape")).hexdigest()[:32]


# The status after a retraction has since been corrected, so there an honest old row may differ.
_SESSIONS = """
    session_id, parent_session_id, forked_from, agent, project, title, started_at, ended_at, message_count,
    iif(session_id IN (SELECT session_id FROM events WHERE type IN ('retraction', 'repeat', 'fork'))
        AND status IN ('empty', 'completed', 'interrupted_prompt', 'interrupted_turn')
        AND EXISTS (SELECT 1 FROM events WHERE type IN ('retraction', 'repeat')), NULL, status)
"""
_RESPONSES = """
    response_key, session_id, position, occurred_at, model, stop_reason, input_tokens, output_tokens,
    cache_creation_input_tokens, cache_read_input_tokens, cache_creation_1h_input_tokens
"""
_TOOL_CALLS = """
    session_id, tool_use_id, name, input, output, status, called_at, duration_ms, inherited,
    call_position, call_block, result_position, result_block
"""

RELEASED = (
    Released(
        "costs",
        None,
        {
            "prices": "2cc426069a2234479097ac8cad61a61c",
            "price_lists": "52dacc08b9e3524f91f1dbbe78c99fd6",
            "costs": "55476dfdab5ba1b9fd05398f3b73aefa",
        },
        {},
    ),
    Released(
        "search",
        2,
        {
            "search": "cb722e431ca43b82ca1ca6cf0d01457e",
        },
        {},
    ),
    Released(
        "sessions",
        2,
        {
            "sessions": "005c473465a86faa0b2711dc10597130",
            "sessions_by_parent": "ab77ec3e1ed282d2ab9dc06108ed21fb",
            "sessions_by_fork": "a3ae272ee711d4ea47fba419d6221cdb",
            "message_ids": "3bb580bc94a01893299d2111cd89ac08",
            "message_titles": "ac7b3e1822fbe37a36f0a7328018f95d",
            "messages": "337c22dba3ba5e5f58db4af0c745bb8e",
        },
        {"sessions": _SESSIONS},
        # A file of blank lines used to make a session that had nothing but its id.
        rows="message_count > 0 OR coalesce(parent_session_id, forked_from, agent, project, title) IS NOT NULL",
    ),
    Released(
        "tokens",
        1,
        {
            "responses": "9e05bebce90fad0b6e552e076c7f5537",
            "responses_by_session": "ea9810aaaa06ac54b663be87adb06ec7",
            "token_totals": "2c70fbb3ce15e00b1b9a6a7e4c33c920",
        },
        {"responses": _RESPONSES},
    ),
    Released(
        "tool_calls",
        2,
        {
            "tool_pairings": "5c7901612c858688c936c6e52c8b7d6f",
            "tool_pairings_owners": "fc1e7d3bb5854ba876e95f5a5ce4b9dc",
            "tool_pairings_waiting": "73b1df9f9f6bd18eb6778cda1562f036",
            "spills": "525b0a744dcbabaa2e27462bb3ecaa8f",
            "tool_calls": "4ac976351f534e0d7b2da322cf0e0dcb",
        },
        {"tool_calls": _TOOL_CALLS},
    ),
)
