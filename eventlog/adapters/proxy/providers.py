"""Which hosts serve models, and which variables hold their addresses and keys."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from eventlog.errors import BadInput
from eventlog.replay.runs import Hosts


class Provider(NamedTuple):
    """One whose clients can be pointed at the proxy by a variable."""

    name: str
    address: str
    variable: str  # What its official clients read.
    other_variables: tuple[str, ...]  # What some frameworks read first.
    key_variables: tuple[str, ...]


PROVIDERS = (
    Provider(
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    ),
    Provider("openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_BASE",), ("OPENAI_API_KEY",)),
    Provider(
        "gemini",
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        ("GEMINI_API_BASE",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
)

# The patterns that genai-prices has for these also take in storage, sign-in and anybody's own services.
_TOO_BROAD = ("azure", "cursor", "google", "modal", "moonshotai")
_MORE_HOSTS = (
    r"[\w-]+\.(openai\.azure\.com|(cognitiveservices|services\.ai|models\.ai)\.azure\.com)",
    r"(generativelanguage|cloudcode-pa|([\w-]+-)?aiplatform(\.\w+\.rep)?)\.googleapis\.com",
    r"bedrock-(runtime-fips\.[\w-]+\.amazonaws\.com|mantle\.[\w-]+\.api\.aws)",
    r"chatgpt\.com|\w+\.api\.openai\.com|api\.\w+\.githubcopilot\.com|api\.moonshot\.(ai|cn)|router\.huggingface\.co",
)
_VENDOR = (
    "(ANTHROPIC|AZURE|AZURE_AI|AZURE_OPENAI|CEREBRAS|CODEX|COHERE|CO|DEEPSEEK|FIREWORKS|GEMINI|GOOGLE|GROQ|MISTRAL"
    "|MOONSHOT|OLLAMA|OPENAI|OPENROUTER|PERPLEXITY|TOGETHER|VOYAGE|XAI|ZAI)"
)
_ADDRESS_VARIABLE = re.compile(
    rf"{_VENDOR}_(\w+_)?(BASE_URL|API_BASE|API_URL)|(AZURE_OPENAI|CODE_ASSIST)_ENDPOINT|AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
)
_KEY_VARIABLE = re.compile(
    rf"{_VENDOR}_(\w+_)?(API_KEY|AUTH_TOKEN|AD_TOKEN)|CLAUDE_CODE_OAUTH_TOKEN|AWS_BEARER_TOKEN_BEDROCK"
)


@cache
def is_provider(host: str) -> bool:
    return bool(_provider_hosts().fullmatch(f"https://{host.lower()}"))


@cache
def _provider_hosts() -> re.Pattern[str]:
    from genai_prices.data import providers  # Slow to import.

    patterns = [provider.api_pattern for provider in providers if provider.id not in _TOO_BROAD]
    return re.compile("|".join(f"(?:{pattern})" for pattern in (*patterns, *(f"https://({h})" for h in _MORE_HOSTS))))


def hosts_in(environment: Mapping[str, str]) -> Hosts:
    """Those that base-URL variables name."""
    patterns: list[tuple[str, int | None]] = []
    for name, address in environment.items():
        with suppress(BadInput):  # It is for the program to complain.
            patterns += Hosts.of(address.strip()).patterns if _ADDRESS_VARIABLE.fullmatch(name) else ()
    return Hosts(tuple(patterns))


def placeholder_keys(environment: Mapping[str, str], *, may_go_live: bool) -> dict[str, str]:
    """What the program gets in place of each key. Most clients refuse to start without one, even for playback."""
    names = [name for name, key in environment.items() if key and _KEY_VARIABLE.fullmatch(name)]
    if not may_go_live:
        unset = [provider for provider in PROVIDERS if not any(map(environment.get, provider.key_variables))]
        names += [provider.key_variables[0] for provider in unset]
    return {name: f"eventlog-{name}-placeholder" for name in names}
