"""What to do next, as data: commands, and advice that is made of text and commands.

Each is also the string that it renders to, so it can be a message, a column or a JSON value.
"""

import shlex
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Self

from pydantic_core import CoreSchema, core_schema

# Where a command runs and what it reads, such as `{"--stack": "prod"}`.
Options = Mapping[str, str]

_PROGRAM = "billonce"
_USAGE_COMMANDS = ("plan", "approve", "run", "status", "retry", "adjust", "reconcile", "doctor")
_LOCAL_ONLY = ("demo", "sandbox", "rehearse", "proxy", "mint", "revoke")


class Command(str):
    """A command line that an operator can paste into a shell. Uppercase words are placeholders."""

    name: str
    arguments: tuple[str, ...]

    def __new__(cls, name: str, *arguments: str) -> Self:
        command = super().__new__(cls, shlex.join([_PROGRAM, name, *arguments]))
        command.name, command.arguments = name, arguments
        return command

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, *self.arguments)

    @classmethod
    def parse_line(cls, line: object) -> Command:
        """A command, or its string from JSON. Anything else is a `ValueError`."""
        if isinstance(line, Command):
            return line
        words = shlex.split(line) if isinstance(line, str) else []
        if len(words) < 2 or words[0] != _PROGRAM:
            raise ValueError("it is not a billonce command")
        return cls(*words[1:])

    def with_options(self, options: Options) -> Command:
        """Add each option that this command takes, and does not have yet."""
        # A customer's id can look like an option.
        given = {word for before, word in pairwise(("", *self.arguments)) if before != "--customer"}
        added = [
            word
            for option, value in options.items()
            if option not in given and self._has_option(option)
            for word in (option, value)
        ]
        # Everything after `--` is a positional argument.
        if self.name == "rename" and "--" in self.arguments:
            return Command(self.name, *added, *self.arguments)
        return Command(self.name, *self.arguments, *added)

    def _has_option(self, option: str) -> bool:
        return self.name in _USAGE_COMMANDS if option == "--usage" else self.name not in _LOCAL_ONLY

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        as_text = core_schema.plain_serializer_function_ser_schema(str)
        return core_schema.no_info_plain_validator_function(cls.parse_line, serialization=as_text)


class Advice(str):
    """`Advice("To go on, run ", Command("resume"), ".")`. Each command is put in backticks."""

    parts: tuple[str, ...]

    def __new__(cls, *parts: str) -> Self:
        flat = tuple(
            each for part in parts for each in (part.parts if isinstance(part, Advice) else [part])
        )
        text = "".join(f"`{part}`" if isinstance(part, Command) else part for part in flat)
        advice = super().__new__(cls, text)
        advice.parts = flat
        return advice

    @classmethod
    def parse_text(cls, text: object) -> Advice:
        """Advice, or its string from the ledger or from a stack. The text is never altered."""
        if isinstance(text, Advice):
            return text
        if not isinstance(text, str):
            raise ValueError("it is not text")
        first, *pieces = text.split(f"`{_PROGRAM} ")
        return cls(first, *(part for piece in pieces for part in _split_leading_command(piece)))

    @classmethod
    def from_error(cls, error: BaseException) -> Advice:
        message = error.args[0] if len(error.args) == 1 else None
        return message if isinstance(message, Advice) else cls.parse_text(str(error))

    @property
    def commands(self) -> list[Command]:
        return [part for part in self.parts if isinstance(part, Command)]

    def with_options(self, options: Options) -> Advice:
        return Advice(
            *(p.with_options(options) if isinstance(p, Command) else p for p in self.parts)
        )


def _split_leading_command(piece: str) -> tuple[str, ...]:
    """Split the text after the program name. It stays text unless it round-trips as a command."""
    words, closed, rest = piece.partition("`")
    line = f"{_PROGRAM} {words}"
    try:
        if closed and (command := Command.parse_line(line)) == line:
            return command, rest
    except ValueError:
        pass
    return (f"`{_PROGRAM} {piece}",)
