"""The calls into billonce that are measured. Each takes its settings as variables."""

from typing import Any

from billonce.admin.commands import execute
from billonce.billing import plan as planning
from billonce.billing.context import RunOptions
from billonce.billing.run import run
from billonce.model.clock import read_system_clock
from billonce.model.period import Period
from billonce.settings import load_settings
from billonce.wiring.app import App

Env = dict[str, str]

PERIOD = Period.from_datetime(read_system_clock()).previous


def open_app(env: Env) -> App:
    settings = load_settings(**{name.lower(): value for name, value in env.items()})
    return App(settings, actor="benchmark")


def run_command(env: Env, name: str, **arguments: object) -> dict[str, Any]:
    with open_app(env) as app:
        return execute(app, name, arguments)


def bill_period(env: Env, options: RunOptions | None = None) -> dict[str, Any]:
    with open_app(env) as app:
        return run(app.billing, PERIOD, options).as_dict()


def plan_period(env: Env) -> dict[str, int]:
    """A run's planning step, which writes the records. Returns their counts by state."""
    with open_app(env) as app:
        app.ledger.periods.open_period(PERIOD, app.rules.namespace)
        planning.plan_period(app.billing, PERIOD)
        return app.ledger.records.get_totals(PERIOD).counts


def reconcile_period(env: Env) -> dict[str, Any]:
    return run_command(env, "reconcile", period=str(PERIOD))
