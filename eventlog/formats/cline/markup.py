"""What the extensions write inside a message's text: prompts, outcomes and, in older versions, calls and results."""

import re
from collections.abc import Iterator, Sequence

import attrs

from eventlog.apis.content import as_text
from eventlog.model.messages import ContentBlock, TextBlock, ToolResultBlock, ToolUseBlock

_TOOLS = """
    execute_command read_file write_to_file replace_in_file apply_diff insert_content search_and_replace search_files
    list_files list_code_definition_names codebase_search browser_action use_mcp_tool access_mcp_resource web_fetch
    web_search ask_followup_question attempt_completion plan_mode_respond new_task switch_mode update_todo_list
    apply_patch edit_file
"""
_CALL = re.compile(rf"<({'|'.join(_TOOLS.split())})>(.*?)(?:</\1>|\Z)", re.DOTALL)
_ARGUMENT = re.compile(r"<(\w+)>(.*?)(?:</\1>|\Z)", re.DOTALL)
_PATH = re.compile(r"<path>([^<]*)</path>")
_RESULT = re.compile(r"\[(\w+)\b.*?\] Result:\s*(.*)", re.DOTALL)
_TYPED_TAGS = ("task", "user_message", "feedback", "answer")
_TYPED = [re.compile(rf"(?>(.*?)<{tag}>)(.*)</{tag}>", re.DOTALL) for tag in _TYPED_TAGS]
_REFUSAL = re.compile(r'The user denied this operation|\{"status":"denied"')
_FAILURE = re.compile(r'The tool execution failed|\{"status":"error"|Missing value for required parameter|Error ')
_COMMAND = re.compile(r"Command (?:executed|failed|is still running)(?:(?:.*\n)??.*?[Ee]xit code:? (-?\d{1,9}))?")


def calls_in(text: str) -> Iterator[ToolUseBlock]:
    """Such a call has no id, so its tool's name serves as one."""
    for name, inside in _CALL.findall(text):
        arguments = {key: value.strip() for key, value in _ARGUMENT.findall(inside)}
        if paths := _PATH.findall(arguments.get("args", "")):  # Roo Code's way to name several files.
            arguments["files" if name == "read_file" else "path"] = paths
        yield ToolUseBlock(name, name, as_text(arguments))


def with_results(blocks: Sequence[ContentBlock]) -> list[ContentBlock]:
    """A result that is written as text begins "[TOOL for 'TARGET'] Result:", and may go on in the next block."""
    found: list[ContentBlock] = []
    open_tool: str | None = None
    for block in blocks:
        if isinstance(block, TextBlock) and open_tool:
            found[-1], open_tool = ToolResultBlock(open_tool, open_tool, block.text), None
        elif isinstance(block, TextBlock) and (result := _RESULT.match(block.text)) and result[1] in _TOOLS.split():
            found.append(ToolResultBlock(result[1], result[1], result[2]))
            open_tool = None if result[2] else result[1]
        else:
            found.append(block)
            open_tool = None
    return found


def with_outcome(result: ToolResultBlock) -> ToolResultBlock:
    """Only the opening words of a result tell how it ended. A command's is unknown unless they have its exit code."""
    output = heading[2] if (heading := _RESULT.match(result.output)) else result.output
    if _REFUSAL.match(output):
        return attrs.evolve(result, is_error=True, denied=True)
    if command := _COMMAND.match(output):
        exit_code = None if command[1] is None else int(command[1])
        return attrs.evolve(result, is_error=None if exit_code is None else exit_code != 0, exit_code=exit_code)
    return attrs.evolve(result, is_error=bool(result.is_error or _FAILURE.match(output)))


def typed_in(text: str) -> str | None:
    """What the person typed. The extension's own context can quote any file, so nothing in that counts."""
    own = text.partition("<environment_details>")[0].partition("<file_content ")[0]
    typed = min(filter(None, (pattern.match(own) for pattern in _TYPED)), key=lambda found: found.end(1), default=None)
    return typed[2].strip() if typed else None


def is_only_typed(text: str) -> bool:
    return any(text.lstrip().startswith(f"<{tag}>") and text.rstrip().endswith(f"</{tag}>") for tag in _TYPED_TAGS)
