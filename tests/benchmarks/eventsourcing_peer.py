"""The same conversation, as an aggregate of the eventsourcing library."""

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event


class Conversation(Aggregate):
    def __init__(self):
        self.messages = []

    @event("Said")
    def say(self, message):
        self.messages.append(message)


def stored_conversation(path, messages):
    """Store the messages, and return a function that rebuilds them."""
    application = Application(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)})
    conversation = Conversation()
    for message in messages:
        conversation.say(message)
    application.save(conversation)
    return lambda: application.repository.get(conversation.id).messages
