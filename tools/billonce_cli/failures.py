"""Convert an exception to one line or one JSON document, and an exit status."""

import errno
import os
import sys
import traceback
from pathlib import Path

from typer import TyperException

from billonce.model.errors import BillonceError
from billonce_cli.output import create_console, escape_unprintable, print_json, print_line

_WRITE_ERROR_CAUSES = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is used up",
    errno.EPIPE: "the pipe was closed",
}


def report_failure(error: Exception, as_json: bool) -> int:
    """Print the failure and return the exit status."""
    message, exit_status = describe_error(error)
    try:
        if as_json:
            print_json({"error": message, "exit_status": exit_status})
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        # Otherwise Python flushes stdout again at exit and prints a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    line = escape_unprintable(" ".join(message.splitlines()))
    print_line(create_console(stderr=True), line, label="billonce:", style="bold red")
    return exit_status


def describe_error(error: Exception) -> tuple[str, int]:
    """Return a message that contains no secrets, and the exit status."""
    if isinstance(error, BillonceError):
        return str(error), error.exit_status
    if isinstance(error, TyperException):
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "billonce"
        return f"{error.format_message()} See `{command} --help`.", error.exit_code
    if isinstance(error, OSError) and error.errno in _WRITE_ERROR_CAUSES:
        cause = _WRITE_ERROR_CAUSES[error.errno]
        return f"Cannot write the output: {cause}. The command may have done its work.", 1
    # Omit `str(error)`, which may contain a secret.
    frames = traceback.extract_tb(error.__traceback__)
    project_frames = [
        frame for frame in frames if "billonce" in Path(frame.filename).parent.as_posix()
    ]
    last_frame = project_frames[-1]
    location = "/".join(Path(last_frame.filename).parts[-2:])
    return (
        f"An unexpected {type(error).__name__} at {location}:{last_frame.lineno}."
        " Any command is safe to repeat."
        " Check the set-up with `billonce doctor`, and report this if it passes.",
        1,
    )
