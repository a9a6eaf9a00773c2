from dataclasses import replace
from types import SimpleNamespace

import pytest

from billonce.billing.warehouse_backoff import should_skip_warehouse_query
from billonce.model.period import Period
from billonce.model.result import Cause, RunStoppedError
from tests.environment import PERIOD


def test_a_month_at_its_cap_reads_a_paid_warehouse_once_the_budget_has_room(environment):
    environment.add_approved_usage(30)

    def reduce_budget(request):
        if request.operation == "customer.retrieve":
            environment.stripe.before_request = lambda _: None
            environment.approve_budget(10 * 4900)

    environment.env["BILLONCE_WORKERS"] = "1"
    environment.stripe.before_request = reduce_budget
    assert environment.run_billing().cause is Cause.SPEND_CAP

    def is_warehouse_query_skipped():
        period = Period.parse(PERIOD)
        with environment.open_app() as app, app.billing.lease_key(period, "test") as key:
            metered = SimpleNamespace(is_metered=True)
            billing = replace(app.billing, usage=SimpleNamespace(apply_pin=lambda _: metered))
            return should_skip_warehouse_query(
                billing, app.ledger.periods.require(period), key.get_or_mint_key().budgets
            )

    with pytest.raises(RunStoppedError):
        is_warehouse_query_skipped()
    environment.approve_budget(30 * 4900)
    assert not is_warehouse_query_skipped()
