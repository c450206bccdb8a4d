import pytest

from eventlog import ConversationMessage, ImageBlock, OpaqueBlock, TextBlock, ToolResultBlock, ToolUseBlock
from eventlog.apis.responses.items import read_item

SCREEN = {"type": "computer_screenshot", "image_url": "https://example.com/a.png"}


@pytest.mark.parametrize(
    ("item", "role", "block"),
    [
        ({"role": "developer", "content": "rules"}, "system", TextBlock("rules")),
        ({"role": "assistant", "content": [{"type": "refusal", "refusal": "no"}]}, "assistant", TextBlock("no")),
        (
            {"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls"]}},
            "assistant",
            ToolUseBlock("c", "local_shell", '{"command":["ls"]}'),
        ),
        ({"type": "tool_search_output", "call_id": "c", "tools": []}, "tool", ToolResultBlock("c", "", "[]", None)),
        (
            {"type": "computer_call_output", "call_id": "c", "output": SCREEN},
            "tool",
            ToolResultBlock("c", "", "", None, attachments=(ImageBlock(url=SCREEN["image_url"]),)),
        ),
        ({"type": "compaction"}, "system", OpaqueBlock("compaction", {"type": "compaction"})),
    ],
)
def test_an_item_is_one_message(item, role, block):
    assert read_item(item) == ConversationMessage(role, (block,))
