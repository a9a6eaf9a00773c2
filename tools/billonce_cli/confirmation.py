"""Confirmation prompts. Without a TTY, an action requires `--yes`."""

import sys

from billonce.model.advice import Advice, Command, Options
from billonce.model.errors import BadInput, BillonceError
from billonce.model.results.base import Result
from billonce_cli.output import UNFINISHED, View, create_console, escape_unprintable


class Canceled(BillonceError):
    """The user declined the prompt or interrupted the command."""

    exit_status = UNFINISHED


def build_interrupt_error(options: Options) -> Canceled:
    status = Command("status").with_options(options)
    return Canceled(Advice("Interrupted. See where things stand with ", status, "."))


def show_preview[ResultT: Result](result: ResultT, as_json: bool, view: View[ResultT]) -> None:
    """Render `result` before a prompt. With `as_json`, use stderr: stdout is only for JSON."""
    view(create_console(stderr=as_json), escape_unprintable(result))


def require_confirmation(question: str, *, yes: bool) -> None:
    if yes:
        return
    if sys.stdin is None or not sys.stdin.isatty():
        raise BadInput(f"{question} There is no terminal to answer on. To go ahead, add --yes.")
    print(f"{escape_unprintable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Canceled("Canceled. Nothing was changed.")
