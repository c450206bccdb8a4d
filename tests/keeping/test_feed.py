from eventlog import ConversationMessage, prune
from eventlog.model.payloads import Title


def test_what_was_pruned_says_so(cli, log):
    log.append("s", Title("A name"), ConversationMessage.user_text("Hi"))
    prune(log, session="s")
    lines = cli("tail", "--no-follow", "--session", "s").stdout.splitlines()
    assert [line.split()[2:] for line in lines] == [["title", "(pruned)"], ["user", "(pruned)"]]
