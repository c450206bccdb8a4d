"""What type checkers see of the names that __init__.py loads lazily."""

from eventlog.adapters.clients import playback as playback
from eventlog.adapters.clients import record as record
from eventlog.errors import BadInput as BadInput
from eventlog.errors import EventIdConflict as EventIdConflict
from eventlog.errors import EventLogError as EventLogError
from eventlog.errors import StorageError as StorageError
from eventlog.errors import VersionConflict as VersionConflict
from eventlog.ingest.importer import import_transcripts as import_transcripts
from eventlog.log import EventLog as EventLog
from eventlog.model.event import Event as Event
from eventlog.model.messages import ContentBlock as ContentBlock
from eventlog.model.messages import ConversationMessage as ConversationMessage
from eventlog.model.messages import ImageBlock as ImageBlock
from eventlog.model.messages import OpaqueBlock as OpaqueBlock
from eventlog.model.messages import TextBlock as TextBlock
from eventlog.model.messages import ThinkingBlock as ThinkingBlock
from eventlog.model.messages import TokenUsage as TokenUsage
from eventlog.model.messages import ToolResultBlock as ToolResultBlock
from eventlog.model.messages import ToolUseBlock as ToolUseBlock
from eventlog.model.payloads import SessionDetails as SessionDetails
from eventlog.model.payloads import Title as Title
from eventlog.replay.player import PlaybackMismatch as PlaybackMismatch
from eventlog.replay.resume import to_request as to_request
from eventlog.replay.tools import RecordedToolError as RecordedToolError
from eventlog.replay.tools import recorded_tools as recorded_tools
from eventlog.session import Session as Session
