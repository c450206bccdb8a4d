import pytest

from eventlog import ConversationMessage
from eventlog.errors import WrongType


@pytest.mark.parametrize(
    "ask",
    [
        lambda log: log.token_totals(session=3),
        lambda log: log.search("a", session=3),
        lambda log: log.tool_calls(tool=3),
        lambda log: log.read(session=3),
        lambda log: log.fork(3),
    ],
)
def test_a_number_in_place_of_a_name_is_refused(log, ask):
    log.append("3", ConversationMessage.user_text("a"))
    with pytest.raises(WrongType, match="can't take 3, of type int"):
        ask(log)
