"""Type checks derived from annotations, so that a wrong type is refused wherever an object is built."""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

import attrs

from eventlog.errors import BadInput, WrongType

# Far above any real count or duration, and low enough that sums stay within SQLite's 64 bits.
INTEGER_MAX = 10**12
SIGNED = {"least": -INTEGER_MAX}  # The metadata of a whole number that may be negative.

Validator = Callable[[object, "attrs.Attribute[Any]", Any], None]


def checked(_: type, fields: list["attrs.Attribute[Any]"]) -> list["attrs.Attribute[Any]"]:
    """An attrs field transformer that holds each field to its annotation."""
    return [field.evolve(validator=_validator(field)) for field in fields]


def as_tuple(items: Any) -> Any:
    """Freeze a list. Anything else is left for the type check: tuple("text") would hide a mistake."""
    return tuple(items) if type(items) is list else items


def _validator(field: "attrs.Attribute[Any]") -> Validator:
    annotation: Any = field.type
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return _one_of(arguments)
    if origin is tuple:
        return _tuple_of(arguments[0])
    members = arguments if origin is UnionType else (annotation,)
    return _exactly(tuple(get_origin(member) or member for member in members), field.metadata.get("least", 0))


def _one_of(choices: tuple[str, ...]) -> Validator:
    def validate(_: object, field: "attrs.Attribute[Any]", value: Any) -> None:
        if value not in choices:
            raise BadInput(f"{field.name} must be one of {', '.join(choices)}, not {value!r:.40}")

    return validate


def _tuple_of(kind: type) -> Validator:
    def validate(_: object, field: "attrs.Attribute[Any]", value: Any) -> None:
        if type(value) is not tuple:
            raise WrongType(f"{field.name} must be a list, not {type(value).__name__}")
        for item in value:
            if not isinstance(item, kind):
                raise WrongType(f"{field.name} must hold {kind.__name__}, not {type(item).__name__}")

    return validate


def _exactly(kinds: tuple[type, ...], least: int) -> Validator:
    wanted = " or ".join("None" if kind is NoneType else kind.__name__ for kind in kinds)

    def validate(_: object, field: "attrs.Attribute[Any]", value: Any) -> None:
        if not isinstance(value, kinds):
            raise WrongType(f"{field.name} must be {wanted}, not {type(value).__name__}")

    def validate_integer(owner: object, field: "attrs.Attribute[Any]", value: Any) -> None:
        if type(value) is int and least <= value <= INTEGER_MAX:
            return
        if value is not None or NoneType not in kinds:
            validate(owner, field, value)
            raise BadInput(f"{field.name} must be a whole number from {least:,} to {INTEGER_MAX:,}")

    return validate_integer if int in kinds else validate
