"""Standalone vault commands, which apply the spend cap to an existing script."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import Field
from rich.console import Console
from typer import Argument, Option

from billonce.model.advice import Advice
from billonce.model.errors import BadInput
from billonce.model.money import format_money
from billonce.model.period import Period
from billonce.model.results.base import AdviceText, Result
from billonce.model.results.runs import BudgetFigures, build_budget_figures
from billonce.model.suggested_commands import build_command
from billonce_cli.options import JsonOption, PeriodOption, resolve_period
from billonce_cli.output import create_console, emit_result, print_line, show_advice
from billonce_cli.signals import trap_stop_signals
lazy from billonce.admin.close import require_period_not_closed
lazy from billonce.vault.transports import create_wsgi_application
lazy from billonce_cli.local import open_app
lazy from billonce_http import serve_wsgi

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
# Higher than the policy's limits, which return a Stripe-format error and are logged.
_MAX_BODY_BYTES = 1024 * 1024


class ProxyResult(Result):
    url: str
    live: bool
    message: str
    warnings: list[AdviceText]
    next_step: AdviceText


class MintResult(Result):
    vault_key: str = Field(repr=False)
    id: str
    period: str
    expires_at: str
    live: bool | None
    budgets: dict[str, BudgetFigures]
    warnings: list[AdviceText]
    next_step: AdviceText


class RevokeResult(Result):
    id: str
    message: str


def proxy(
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8402,
    as_json: JsonOption = False,
) -> None:
    """Serve the spend-cap proxy over HTTP, until Ctrl-C."""

    if not host.strip():
        raise BadInput("--host is empty. Give an address, such as 127.0.0.1.")
    with (
        open_app() as app,
        trap_stop_signals() as stop,
        serve_wsgi(
            create_wsgi_application(app.vault_parts.proxy),
            host=host,
            port=port,
            max_body_bytes=_MAX_BODY_BYTES,
        ) as url,
    ):
        live = app.settings.stripe_key_is_live
        tls_warning = (
            "The proxy speaks plain HTTP. Put TLS in front of it, as keys cross the network."
        )
        result = ProxyResult(
            url=url,
            live=live,
            message=f"The proxy is at {url}, with a {'LIVE' if live else 'test'} Stripe key.",
            warnings=[] if host == "localhost" or host.startswith("127.") else [tls_warning],
            next_step=Advice(
                "Get a key for it with ", build_command("mint"), ". Stop it with Ctrl-C."
            ),
        )
        emit_result(result, as_json)
        stop.wait()


def mint(
    period: PeriodOption = None,
    label: Annotated[
        str | None,
        Option(metavar="TEXT", help="Logged with each call.", show_default="user@host"),
    ] = None,
    lifetime: Annotated[
        str, Option(metavar="DURATION", help="Such as 30m, 12h or 7d. At most 92d.")
    ] = "1h",
    as_json: JsonOption = False,
) -> None:
    """Print a vault key that can spend one month's budget. It is shown only once."""

    month = Period.parse(resolve_period(period))
    duration = _parse_duration(lifetime)
    with open_app() as app:
        require_period_not_closed(app, month)
        key = app.vault.mint(
            month,
            namespace=app.rules.namespace,
            label=app.actor if label is None else label,
            lifetime=duration,
        )
    no_budget = Advice(
        f"{month} has no budget, so the key can take no payment. Set one with ",
        build_command("approve", month, "--expected-total", "CENTS"),
        ".",
    )
    result = MintResult(
        vault_key=key.secret.get_secret_value(),
        id=key.id,
        period=str(month),
        expires_at=key.expires_at.isoformat(timespec="seconds"),
        live=key.live,
        budgets=build_budget_figures(key.budgets),
        warnings=[] if key.budgets else [no_budget],
        next_step=Advice(
            "When it is no longer needed, run ", build_command("revoke", None, key.id), "."
        ),
    )
    emit_result(result, as_json, _show_key)


def revoke(
    key_id: Annotated[str, Argument(metavar="ID", help="The id that `mint` printed: vk_...")],
    as_json: JsonOption = False,
) -> None:
    """End a vault key before it expires."""

    if not re.fullmatch(r"vk_[0-9a-f]{24}", key_id):
        # Do not echo `key_id`: the user may have passed the secret key.
        raise BadInput("That is not a key's id. Give the vk_... that `billonce mint` printed.")
    with open_app() as app:
        app.vault.revoke(key_id)
    message = f"Revoked. From now on, the proxy refuses any key with the id {key_id}."
    emit_result(RevokeResult(id=key_id, message=message), as_json)


def _parse_duration(text: str) -> timedelta:
    match = re.fullmatch(r"([0-9]{1,8})([smhd])", text)
    if not match:
        raise BadInput(f"--lifetime {text[:40]!r} is not a duration such as 30m, 12h or 7d.")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def _show_key(console: Console, result: MintResult) -> None:
    """Only the key goes to stdout, so that a shell can capture it."""
    print_line(console, result.vault_key)
    stderr_console = create_console(stderr=True)
    mode = "LIVE" if result.live else "test"
    print_line(
        stderr_console, f"A {mode} key for {result.period}, valid until {result.expires_at}."
    )
    for currency, budget in result.budgets.items():
        remaining = format_money(max(0, budget.limit_cents - budget.reserved_cents), currency)
        print_line(
            stderr_console,
            f"{remaining} of {format_money(budget.limit_cents, currency)} is left to spend.",
        )
    show_advice(stderr_console, result)
