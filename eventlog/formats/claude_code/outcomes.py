"""How a Claude Code tool call ended, beyond the error flag in its result.

Newer versions mark a refusal on the line. For older ones it is read from the result's text, as a failed command's exit
code is.
"""

import re

import attrs

from eventlog.model.fields import Record, text_at
from eventlog.model.messages import ToolResultBlock

_EXIT_CODE = re.compile(r"Exit code (-?\d{1,10})$", re.MULTILINE)
# Older versions tell of a refusal only in the words that they give the model.
_REFUSAL = re.compile(
    r"""(?:<tool_use_error>)?(?:
        The\ user\ doesn't\ want\ to\ (?:proceed|take\ this\ action)
      | Permission\ (?:for\ this\ (?:action|tool\ use)\ was|to\ use\ .*\ has\ been)\ denied
      | Claude\ requested\ permissions\ to
      | This\ (?:Bash\ )?command\ (?:contains\ multiple\ operations\..*\ )?requires?\ approval
      | [^\n]*\ was\ blocked\.\ For\ security,\ Claude\ Code
      | PreToolUse:\S+\ hook\ error
      | [^\n]*\ denied\ by\ your\ permission\ settings
    )""",
    re.VERBOSE | re.DOTALL,
)


def with_outcome(result: ToolResultBlock, line: Record) -> ToolResultBlock:
    if not result.is_error:
        return attrs.evolve(result, exit_code=0) if _exited_with_zero(line.get("toolUseResult")) else result
    if code := _EXIT_CODE.match(result.output):
        return attrs.evolve(result, exit_code=int(code[1]))
    is_marked = text_at(line, "toolDenialKind") or text_at(line, "permissionDecision", "decision") == "reject"
    return attrs.evolve(result, denied=True) if is_marked or _REFUSAL.match(result.output) else result


def _exited_with_zero(details: object) -> bool:
    """A command is no error either if it is still running, or if its code is one like grep's for "no match"."""
    if not isinstance(details, dict) or details.get("interrupted") is not False or "stdout" not in details:
        return False
    return not (details.get("returnCodeInterpretation") or details.get("backgroundTaskId"))
