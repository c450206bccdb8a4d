"""Messages, their blocks and their token usage. The field names are on disk: never rename one."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import attrs

from eventlog.model.checks import SIGNED, as_tuple, checked
from eventlog.model.forms import Forms

Role = Literal["user", "assistant", "tool", "system"]
COUNTERS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


# A frozen class with many fields is built much faster without slots.
@attrs.frozen(field_transformer=checked, slots=False)
class TokenUsage:
    """The tokens of one model call. The four counters never overlap."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    # The part of the cache write that is kept for an hour or longer, which has its own price.
    cache_creation_1h_input_tokens: int | None = attrs.field(default=None, kw_only=True)
    # The parts of the input, the output and the cache read that were audio, which has its own prices.
    audio_input_tokens: int | None = attrs.field(default=None, kw_only=True)
    audio_output_tokens: int | None = attrs.field(default=None, kw_only=True)
    audio_cache_read_tokens: int | None = attrs.field(default=None, kw_only=True)
    image_output_tokens: int | None = attrs.field(default=None, kw_only=True)  # The part of the output that was images.
    web_searches: int | None = attrs.field(default=None, kw_only=True)  # Those that the provider ran, and charges for.
    # A way of being served that has its own prices, such as "fast", "priority" or "flex". None is the standard one.
    tier: str | None = attrs.field(default=None, kw_only=True)
    # What the agent itself said that the call cost. Reports use it only where they know no price.
    reported_microdollars: int | None = attrs.field(default=None, kw_only=True)
    # What the provider said that it charged. Reports prefer it to a published price.
    billed_microdollars: int | None = attrs.field(default=None, kw_only=True)

    def total_tokens(self) -> int:
        cached = self.cache_creation_input_tokens + self.cache_read_input_tokens
        return self.input_tokens + self.output_tokens + cached


@attrs.frozen
class ContentBlock:
    """The base of the blocks that a message is made of."""

    block_type: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        return FORMS.unstructure(self)

    @staticmethod
    def from_dict(form: Mapping[str, Any]) -> "ContentBlock":
        """The block with this form. Raises ValueError on an unknown type or a wrong value."""
        return FORMS.structure(form, ContentBlock, refuse="blocks")


@attrs.frozen(field_transformer=checked)
class TextBlock(ContentBlock):
    block_type: ClassVar[str] = "text"
    text: str


@attrs.frozen(field_transformer=checked)
class ThinkingBlock(ContentBlock):
    block_type: ClassVar[str] = "thinking"
    thinking: str
    signature: str | None = None


@attrs.frozen(field_transformer=checked)
class ImageBlock(ContentBlock):
    """An image, held as base64 `data` or named by `url`."""

    block_type: ClassVar[str] = "image"
    media_type: str | None = None
    data: str | None = None
    url: str | None = None


@attrs.frozen(field_transformer=checked)
class OpaqueBlock(ContentBlock):
    """A kind of block that eventlog has no class for, kept as its source wrote it."""

    block_type: ClassVar[str] = "opaque"
    kind: str
    value: dict[str, Any] = attrs.field(hash=False)


@attrs.frozen(field_transformer=checked)
class ToolUseBlock(ContentBlock):
    block_type: ClassVar[str] = "tool_use"
    id: str
    name: str
    input: str  # Usually JSON, but models don't always manage it.


@attrs.frozen(field_transformer=checked)
class ToolResultBlock(ContentBlock):
    block_type: ClassVar[str] = "tool_result"
    tool_use_id: str
    tool_name: str
    output: str
    is_error: bool | None = False  # None where the source records no outcome.
    # The parts of the result that aren't text, such as images.
    attachments: tuple[ContentBlock, ...] = attrs.field(default=(), converter=as_tuple, kw_only=True)
    # Where `output` is only a preview: the name of the spill event that holds all of it.
    spill: str | None = attrs.field(default=None, kw_only=True)
    # A person or a policy refused the call. It is an error too, since the tool did not run.
    denied: bool = attrs.field(default=False, kw_only=True)
    exit_code: int | None = attrs.field(default=None, kw_only=True, metadata=SIGNED)


@attrs.frozen(field_transformer=checked, kw_only=True, slots=False)
class ConversationMessage:
    """One message. docs/schema.md explains the optional fields, which carry what a source knows."""

    role: Role = attrs.field(kw_only=False)
    blocks: tuple[ContentBlock, ...] = attrs.field(converter=as_tuple, kw_only=False)
    usage: TokenUsage | None = attrs.field(default=None, kw_only=False)
    model: str | None = None
    response_id: str | None = None
    request_id: str | None = None
    response_key: str | None = None
    stop_reason: str | None = None
    latency_ms: int | None = None
    message_id: str | None = None
    parent_id: str | None = None
    injected: bool = False
    inherited: bool = False
    copied: bool = False  # From another session. Unlike an inherited one, it counts if the log lacks the original.
    subagent: bool = False
    late: bool = False
    usage_elsewhere: bool = False
    native: dict[str, Any] | None = attrs.field(default=None, hash=False)

    @classmethod
    def user_text(cls, text: str) -> Self:
        return cls("user", (TextBlock(text),))

    @classmethod
    def assistant_text(cls, text: str, usage: TokenUsage | None = None) -> Self:
        return cls("assistant", (TextBlock(text),), usage)

    @classmethod
    def assistant_with_tool_use(
        cls, text: str, tool_id: str, tool_name: str, tool_input: str, usage: TokenUsage | None = None
    ) -> Self:
        return cls("assistant", (TextBlock(text), ToolUseBlock(tool_id, tool_name, tool_input)), usage)

    @classmethod
    def tool_result(cls, tool_use_id: str, tool_name: str, output: str, is_error: bool | None = False) -> Self:
        return cls("tool", (ToolResultBlock(tool_use_id, tool_name, output, is_error),))

    @property
    def text(self) -> str:
        """The text blocks, one after the other."""
        return "\n".join(block.text for block in self.blocks if isinstance(block, TextBlock))

    def to_dict(self) -> dict[str, Any]:
        return FORMS.unstructure(self)

    @staticmethod
    def from_dict(form: Mapping[str, Any]) -> "ConversationMessage":
        """The message with this form. Raises ValueError on an unknown block type or a wrong value."""
        return FORMS.structure(form, ConversationMessage, refuse="blocks")

    def __repr__(self) -> str:
        values = ((field, getattr(self, field.name)) for field in attrs.fields(ConversationMessage))
        shown = ", ".join(f"{field.name}={value!r}" for field, value in values if value != field.default)
        return f"ConversationMessage({shown})"


BLOCK_CLASSES = (TextBlock, ThinkingBlock, ImageBlock, OpaqueBlock, ToolUseBlock, ToolResultBlock)
FORMS = Forms(
    ContentBlock,
    {cls.block_type: cls for cls in BLOCK_CLASSES},
    unknown_block=OpaqueBlock,
    always_written={ToolResultBlock: ("is_error",), TokenUsage: COUNTERS},
)
