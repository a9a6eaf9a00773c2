import json
import logging
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Barrier
from types import SimpleNamespace

import stripe

from billonce.model.errors import Refused
from billonce.model.period import Period
from billonce.model.tags import Tags
from billonce.vault.messages import Reply, Request
from billonce.vault.proxy import Proxy


def run_concurrently(actions):
    """Start them all at once, and count how they end."""
    barrier = Barrier(len(actions))

    def run(action):
        barrier.wait()
        try:
            action()
        except stripe.StripeError as error:
            return error.json_body["error"].get("code")
        return "ok"

    with ThreadPoolExecutor(len(actions)) as pool:
        return Counter(pool.map(run, actions))


def test_case_8_sixty_four_callers_race_for_the_last_of_a_budget(rig, caller):
    caller.pay(9000)
    intents = [caller.create(100) for _ in range(48)]
    actions = [
        *(partial(caller.confirm, intent) for intent in intents[:24]),
        *(lambda intent=intent: rig.create_caller().confirm(intent) for intent in intents[24:]),
        *[lambda: rig.create_caller().charge(100)] * 16,
    ]
    assert run_concurrently(actions) == {"ok": 10, "spend_cap_exceeded": 54}
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 10_000


def test_racing_sends_of_one_payment_count_once(rig, caller):
    rig.stripe.confirm_latency = lambda: 0.05
    intent = caller.create(6000)
    ends = run_concurrently(
        [partial(caller.confirm, intent), partial(caller.charge, 4000, "k")] * 12
    )
    assert "spend_cap_exceeded" not in ends
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 10_000


def test_a_limit_lowered_during_payments_is_never_passed(rig, caller):
    def reduce_limit():
        with suppress(Refused):
            rig.set_limit(1500)

    run_concurrently(
        [*(partial(caller.confirm, caller.create(100)) for _ in range(30)), reduce_limit]
    )
    assert (
        rig.get_collected_cents()
        == rig.get_reserved_cents()
        <= rig.budgets.get_budgets(Period(2026, 11))["usd"].limit_cents
    )


def test_lists_confirms_and_approvals_do_not_deadlock(rig, caplog):
    periods = ["2026-09", "2026-10", "2026-11"]
    for period in periods:
        rig.set_limit(10**6, period)
    callers = [rig.create_caller(period) for period in periods]
    actions = [partial(rig.set_limit, 10**6, period) for period in periods]
    for number in range(30):
        one = callers[number % 3]
        rig.stripe.add_charge("cus_ok", 50, metadata=Tags("x", one.period, "billing").as_metadata())
        listed = one.v1.charges if number % 2 else one.v1.payment_intents
        actions.append(partial(one.confirm, one.create(100)))
        actions.append(partial(listed.list, {"limit": 100 - 3 * number}))
    random.Random(1).shuffle(actions)
    assert run_concurrently(actions) == {"ok": 63}
    assert [rig.get_reserved_cents(period) for period in periods] == [1500] * 3
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_a_list_that_waits_for_a_payment_holds_no_later_payment_and_no_total(rig, caller):
    """The lock order that rules out deadlock. A race would seldom show that it was broken."""
    first, last = sorted(caller.pay(100).id for _ in range(2))
    rig.execute_sql(
        "DELETE FROM billonce_vault.payments; UPDATE billonce_vault.totals SET reserved_cents = 0"
    )
    insert = (
        "INSERT INTO billonce_vault.payments VALUES (%s, '2026-11', 'billing', 'usd', 100, 'open')"
    )
    waiting = "SELECT pid FROM pg_stat_activity WHERE datname = %s AND wait_event_type = 'Lock'"
    page = rig.upstream.send(Request("GET", "/v1/payment_intents", "", {}, b""))
    document = json.loads(page.body)
    document["data"].sort(key=lambda intent: intent["id"], reverse=True)
    backwards = SimpleNamespace(send=lambda _: Reply(200, {}, json.dumps(document).encode()))
    request = Request(
        "GET", "/v1/payment_intents", "", {"Authorization": f"Bearer {caller.secret}"}, b""
    )
    with ThreadPoolExecutor(1) as pool, rig.database.transaction() as connection:
        cursor = connection.cursor()
        cursor.execute("SET LOCAL lock_timeout = '200ms'")
        cursor.execute(insert, [first])
        listing = pool.submit(Proxy(rig.database, backwards, rig.clock).handle, request)
        while not (listing.done() or rig.execute_sql(waiting, rig.name)):
            time.sleep(0.01)
        cursor.execute(insert, [last])
        cursor.execute("SELECT FROM billonce_vault.totals FOR UPDATE")
    assert listing.result().status == 200
    assert rig.get_reserved_cents() == 200
