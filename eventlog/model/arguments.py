"""Naming the argument to blame when a call of the library fails on a wrong type."""

from collections.abc import Callable, Iterator
from functools import wraps
from types import UnionType
from typing import Any, BinaryIO, ParamSpec, TypeVar, Union, get_args, get_origin

from eventlog.errors import EventLogError, WrongType

P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    # SQLite takes a number for a text and finds nothing, so texts are checked even if the call would not fail.
    texts = {name for name, annotation in function.__annotations__.items() if annotation in (str, str | None)}
    names = function.__code__.co_varnames[: function.__code__.co_argcount]

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        try:
            for name, value in (*zip(names, arguments, strict=False), *options.items()):
                if name in texts and value is not None and not isinstance(value, str):
                    raise TypeError(name)
            return function(*arguments, **options)
        except (TypeError, AttributeError, ValueError) as error:
            if not isinstance(error, EventLogError) and (text := next(_mistakes(function, arguments, options), None)):
                raise WrongType(text) from error
            raise

    return call


def _mistakes(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Iterator[str]:
    from inspect import signature  # Slow to import.

    try:
        bound = signature(function).bind(*arguments, **options)
    except TypeError as error:
        yield f"{function.__qualname__}: {error}"
        return
    for name, given in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        is_many = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        for value in (given.values() if isinstance(given, dict) else given) if is_many else [given]:
            if parameter.annotation is not parameter.empty and not _fits(value, parameter.annotation):
                yield f"{function.__qualname__} can't take {value!r:.40}, of type {type(value).__name__}, as {name}"


def _fits(value: object, annotation: Any) -> bool:
    kind, members = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return any(_fits(value, member) for member in members)
    if kind is BinaryIO:
        return hasattr(value, "read") or hasattr(value, "write")
    if kind is Any or not isinstance(kind, type):
        return True
    items = value if isinstance(value, list | set) and len(members) == 1 else ()
    return isinstance(value, int | float if kind is float else kind) and all(_fits(item, members[0]) for item in items)
