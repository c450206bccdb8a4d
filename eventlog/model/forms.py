"""Objects to plain dicts and back, through cattrs. It is imported on first use, since a report never needs it."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import repeat
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, get_origin

import attrs

from eventlog.errors import BadInput, WrongType

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")

# What to refuse among the things this release doesn't know. Otherwise an unknown block
# becomes an opaque one, and an unknown key is ignored.
Refuse = Literal["nothing", "blocks", "blocks and keys"]


class Forms:
    """Converts attrs classes. A field is left out while it has its default, unless it is in `always_written`."""

    def __init__(
        self,
        block_base: type,
        block_classes: Mapping[str, type],
        unknown_block: Callable[[str, dict[str, Any]], object],
        always_written: Mapping[type, tuple[str, ...]],
    ) -> None:
        self._block_base, self._block_classes, self._unknown_block = block_base, block_classes, unknown_block
        self._always_written = always_written
        self._converter = cache(self._build)
        self._reader: Callable[[type, Refuse], Callable[[Any, type], Any]] = cache(
            lambda target, refuse: self._converter(refuse).get_structure_hook(target)
        )

    def unstructure(self, value: object) -> dict[str, Any]:
        form: dict[str, Any] = self._converter("nothing").unstructure(value)
        return form

    def structure(self, form: Any, target: type[T], refuse: Refuse = "nothing") -> T:
        """Build `target` from its form. Raises BadInput, which names the cause."""
        try:
            built: T = self._reader(target, refuse)(form, target)
        except KeyError as error:
            raise BadInput(f"the key {error} is missing") from None
        except (TypeError, ValueError) as error:
            raise BadInput(str(error)) from None
        except _extra_keys_error() as error:
            raise BadInput(f"unknown key {min(error.extra_fields)!r:.40}") from None
        return built

    def _build(self, refuse: Refuse) -> "cattrs.Converter":
        from cattrs import Converter
        from cattrs.fns import identity
        from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

        converter = Converter(
            omit_if_default=True,
            detailed_validation=False,
            forbid_extra_keys=refuse == "blocks and keys",
            unstruct_collection_overrides={tuple: list},
        )
        unchanged = override(struct_hook=lambda value, _: value)

        def writer(cls: type) -> Callable[[Any], dict[str, Any]]:
            overrides: dict[str, Any] = {
                field.name: override(
                    omit_if_default=field.name not in self._always_written.get(cls, ()),
                    unstruct_hook=identity if _is_plain(field.type) and not _is_a(tuple)(field.type) else None,
                )
                for field in attrs.fields(cls)
            }
            return make_dict_unstructure_fn(cls, converter, **overrides)

        def reader(cls: type) -> Callable[[Any, Any], Any]:
            # cattrs would coerce None to "None". The classes check plain values themselves.
            plain: dict[str, Any] = {field.name: unchanged for field in attrs.fields(cls) if _is_plain(field.type)}
            read: Callable[[Any, Any], Any] = make_dict_structure_fn(cls, converter, **plain)
            return lambda form, _: read(form if type(form) is dict else _expect(dict, form, cls.__name__), cls)

        def tuple_reader(annotation: Any) -> Callable[[Any, Any], Any]:
            item_class = get_args(annotation)[0]
            read = converter.get_structure_hook(item_class)
            what = f"a list of {item_class.__name__}"
            return lambda items, _: tuple(map(read, _expect(list, items, what), repeat(item_class)))

        def write_block(block: Any) -> dict[str, Any]:
            return {"type": block.block_type, **block_writers[block.block_type](block)}

        def read_block(form: Any, _: type) -> Any:
            fields = _expect(dict, form, "a block").copy()
            tag = _expect(str, fields.pop("type"), "a block's type")
            if tag in block_readers:
                return block_readers[tag](fields, None)
            if refuse == "nothing":
                return self._unknown_block(tag, form)
            raise ValueError(f"unknown block type {tag!r:.40}")

        converter.register_unstructure_hook_factory(attrs.has, writer)
        converter.register_unstructure_hook(self._block_base, write_block)
        converter.register_structure_hook_factory(attrs.has, reader)
        converter.register_structure_hook_factory(_is_a(tuple), tuple_reader)
        converter.register_structure_hook(self._block_base, read_block)
        block_writers = {tag: writer(cls) for tag, cls in self._block_classes.items()}
        block_readers = {tag: reader(cls) for tag, cls in self._block_classes.items()}
        return converter


def _extra_keys_error() -> "type[cattrs.ForbiddenExtraKeysError]":
    from cattrs import ForbiddenExtraKeysError

    return ForbiddenExtraKeysError


def _is_a(container: type) -> Callable[[Any], bool]:
    return lambda annotation: getattr(annotation, "__origin__", None) is container


def _is_plain(annotation: Any) -> bool:
    if get_origin(annotation) in (UnionType, tuple):
        return all(_is_plain(member) for member in get_args(annotation) if member not in (NoneType, ...))
    return not attrs.has(annotation)


def _expect(kind: type[T], value: Any, what: str) -> T:
    if not isinstance(value, kind):
        raise WrongType(f"expected {what}, not {'null' if value is None else type(value).__name__}")
    return value
