"""The formats that can be imported. The first that recognises a file reads it."""

from eventlog.formats.atif import Atif, AtifLines
from eventlog.formats.base import Format
from eventlog.formats.claude_code import ClaudeCode
from eventlog.formats.claude_code_files import ClaudeCodeSpill, ClaudeCodeSubagentMeta
from eventlog.formats.claw import ClawDocument, ClawLines
from eventlog.formats.codex import Codex
from eventlog.formats.gemini import GeminiDocument, GeminiLines
from eventlog.formats.message_arrays import AnthropicMessages, OpenAiMessages
from eventlog.formats.minicc import MiniCCDocument, MiniCCLines, MiniClaudeCode
from eventlog.formats.plain import PlainMessages

FORMATS: tuple[type[Format], ...] = (
    ClaudeCodeSpill,
    ClaudeCodeSubagentMeta,
    Atif,
    AtifLines,
    Codex,
    GeminiDocument,
    GeminiLines,
    MiniCCDocument,
    MiniCCLines,
    MiniClaudeCode,
    ClawDocument,
    ClawLines,
    PlainMessages,
    ClaudeCode,
    AnthropicMessages,
    OpenAiMessages,
)
