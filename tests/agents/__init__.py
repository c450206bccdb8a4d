"""The real agents, run against a mock model that keeps a ledger of every call that it billed.

No two calls cost the same, so a lost call can't hide behind one that is counted twice. The tests check that:

- a bare `eventlog import`, and `eventlog watch`, count exactly what the ledger holds;
- commands have the right outcomes, and subagents, forks and reverts the right links;
- `replay --as` gives what the agent really sent, also after a compaction;
- the agent resumes a session whose files were deleted and then restored;
- the agent wrote no kind of record that eventlog doesn't know.
"""
