"""A command's options and operands, as most programs read them. Ours must guess, since each has options of its own."""

from collections.abc import Sequence


class Arguments:
    """`with_values` names the options that take a value. With `in_order`, the first operand ends the options."""

    def __init__(self, words: Sequence[str], with_values: str = "", *, in_order: bool = False) -> None:
        self.operands: list[str] = []
        self._options: list[tuple[str, str]] = []
        takes_value, rest = with_values.split(), iter(words)
        for word in rest:
            if word == "--":
                self._options.append((word, ""))
                self.operands += rest
            elif word.startswith("--"):
                name, equals, value = word.partition("=")
                self._options.append((name, next(rest, "") if name in takes_value and not equals else value))
            elif word.startswith("-") and word != "-":
                for end, letter in enumerate(word[1:], 2):
                    if f"-{letter}" in takes_value:
                        self._options.append((f"-{letter}", word[end:] or next(rest, "")))
                        break
                    self._options.append((f"-{letter}", ""))
            else:
                self.operands += [word, *rest] if in_order else [word]

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self._options)

    def has_start_of(self, long_name: str) -> bool:
        """GNU programs take `--rec` for `--recursive`."""
        return any(len(name) > len("--") and long_name.startswith(name) for name, _ in self._options)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self._options if name in names]
