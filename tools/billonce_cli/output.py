"""Console output. User-supplied text is never interpreted as markup or escape sequences."""

import json
import os
from collections.abc import Callable
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from billonce.model.advice import Advice, Command
from billonce.model.results.base import AdviceText, Result, map_text

# A view receives a result that has already passed through `escape_unprintable`.
type View[ResultT: Result] = Callable[[Console, ResultT], object]

UNFINISHED = 3


class Notes(Result):
    """The fields of any result that are printed last."""

    warnings: list[AdviceText] | None = None
    next_step: AdviceText | None = None


class Message(Result):
    """The human-readable field of an action's result."""

    message: str


def create_console(*, stderr: bool = False) -> Console:
    """Create a console with markup disabled. For colour, pass `style=` or a `Text`."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal and not os.environ.get("COLUMNS"):
        # A log or pipe has no width limit, and a wrapped id cannot be searched for.
        console.width = max(console.width, 160)
    return console


def escape_unprintable(value: Any) -> Any:
    """Return a copy of `value`, a result or JSON, with unprintable characters escaped."""
    return map_text(value, _escape_text)


def _escape_text(text: str) -> str:
    if text.isprintable():
        return text
    if isinstance(text, Command):
        return Command(*map(_escape_text, (text.name, *text.arguments)))
    if isinstance(text, Advice):
        return Advice(*map(_escape_text, text.parts))
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def create_table(*headers: str, right: tuple[str, ...] = (), title: str | None = None) -> Table:
    """`right` lists the right-aligned columns. Long cells wrap and are never truncated."""
    columns = [
        Column(header, justify="right" if header in right else "left", overflow="fold")
        for header in headers
    ]
    return Table(
        *columns,
        title=title,
        title_justify="left",
        title_style="bold",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )


def print_line(console: Console, line: str, *, label: str = "", style: str = "") -> None:
    """Print `line` without hard wrapping, so that a command in it can be copied."""
    text = Text.assemble((f"{label} ", style), line) if label else Text(line, style)
    for command in Advice.parse_text(line).commands:
        text.highlight_words([f"`{command}`"], "cyan")
    console.print(text, soft_wrap=True)


def show_advice(console: Console, result: Result) -> None:
    notes = Notes.read(result)
    for warning in notes.warnings or ():
        print_line(console, warning, label="Warning:", style="bold yellow")
    if notes.next_step:
        print_line(console, notes.next_step, label="Next:", style="bold")


def show_message(console: Console, result: Result) -> None:
    print_line(console, Message.read(result).message)
    show_advice(console, result)


def print_json(document: object) -> None:
    plain = document.as_dict() if isinstance(document, Result) else document
    print(json.dumps(plain, indent=2), flush=True)


def emit_result[ResultT: Result](
    result: ResultT, as_json: bool, view: View[ResultT] = show_message, *, exit_status: int = 0
) -> None:
    """Print `result`, then raise `typer.Exit` if `exit_status` is nonzero."""
    if as_json:
        print_json(result)
    else:
        view(create_console(), escape_unprintable(result))
    if exit_status:
        raise typer.Exit(exit_status)
