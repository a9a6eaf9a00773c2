"""Each permission with its own database role, as in a stack."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg2 import errors

from billonce.admin import commands, grants
from billonce.model.errors import AwaitsSecondPerson, BillonceError, Refused
from tests.operations.test_roles import bill_as_the_roles
from tests.stack.toolchain import ROOT

MONTH = {"period": "2026-11"}
BUDGET = MONTH | {"expected_totals": {"usd": 10_000}}
BUDGETS = "SELECT period, limit_cents FROM billonce_vault.budgets ORDER BY period"
WRITABLE = """
    SELECT n.nspname || '.' || c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'v') AND nspname !~ '^(pg_|information)' AND (
        has_any_column_privilege(c.oid, 'INSERT, UPDATE')
        OR has_table_privilege(c.oid, 'DELETE, TRUNCATE, TRIGGER'))
    UNION ALL SELECT proname FROM pg_proc WHERE prosecdef AND has_function_privilege(oid, 'EXECUTE')
"""


@pytest.fixture
def site(site):
    site.passwords |= {f"{site.prefix}_{duty}": f"hush-{duty}" for duty in ("look", "operate")}
    assert site.run_command("migrate")["warnings"] == []
    return site


def run_as(site, permission, name, arguments=(), actor=None, **settings):
    if permission != "approve":
        settings |= {"database_url": site.get_role_url(permission), "billonce_role_passwords": {}}
    settings |= {"billonce_permission": permission}
    with site.create_app(actor or permission, **settings) as app, site.create_app() as owner:
        # In a stack these two are other functions.
        app.vault, app.stripe = owner.vault, owner.stripe
        return commands.execute(app, name, dict(arguments))


def approve_as(site, permission, arguments=BUDGET, actor=None):
    return run_as(site, permission, "approve", arguments, actor, billonce_second_person=True)


def test_every_command_that_looks_works_with_a_role_that_can_write_nothing(site):
    site.approve()
    bill_as_the_roles(site, "2026-11")
    run_as(site, "operate", "reconcile", MONTH)

    looking = [name for name, each in commands.COMMAND_SPECS.items() if each.permission == "look"]
    assert {"status", "plan", "report"} <= set(looking)
    for name in looking:
        assert run_as(site, "look", name, MONTH)
    assert run_as(site, "look", "status", {"customer": "c1"})
    assert site.run_sql(WRITABLE, site.get_role_url("look")) == []
    assert site.run_command("doctor")["ok"]


def test_an_operator_corrects_and_closes_a_month(site):
    site.run_sql("UPDATE analytics.usage SET amount_cents = NULL WHERE customer_id = 'c1'")
    site.stripe.add_customer("cus_2", "insufficient_funds")
    site.approve()
    bill_as_the_roles(site, "2026-11")
    site.run_sql("UPDATE analytics.usage SET amount_cents = 1100 WHERE customer_id = 'c3'")

    def run_as_operator(name, **arguments):
        return run_as(site, "operate", name, {"reason": "Checked."} | arguments)

    run_as_operator("pause")
    run_as_operator("resume")
    run_as_operator("waive", alert_id="a", until="2026-12-05")
    run_as_operator("release", **MONTH, customer_id="c1", amount_cents=500)
    run_as_operator("retry", customer_id="c2")
    run_as_operator("void", **MONTH, customer_id="c2")
    run_as_operator("adjust", customer_id="c4", amount_cents=-100)
    run_as_operator("reconcile", **MONTH, adopt=True)
    drift = run_as_operator("adjust_from_drift", **MONTH)
    assert run_as_operator("adjust_from_drift", **MONTH, fingerprint=drift["fingerprint"])[
        "applied"
    ]
    assert run_as_operator("close", **MONTH, write_off=True)["counts"] == {"paid": 8, "void": 2}
    writable = [name for (name,) in site.run_sql(WRITABLE, site.get_role_url("operate"))]
    outside_ledger = {name for name in writable if not name.startswith("billonce.")}
    assert outside_ledger == {"billonce_vault.pause", "billonce_vault.closed_periods"}


@pytest.mark.parametrize(
    ("held", "name", "arguments", "needed"),
    [
        ("look", "pause", {"reason": "x"}, "operate"),
        ("look", "plan", MONTH | {"adoptions": True}, "operate"),
        ("operate", "approve", BUDGET, "approve"),
    ],
)
def test_a_command_beyond_a_permission_is_refused_twice_over(site, held, name, arguments, needed):
    with pytest.raises(Refused, match=f"needs the permission to {needed}. Yours is to {held}"):
        run_as(site, held, name, arguments)
    with pytest.raises(BillonceError, match="permission denied"):
        site.run_command(name, arguments, database_url=site.get_role_url(held))


def test_a_budget_takes_an_operators_request_and_an_approvers_agreement(site):
    with pytest.raises(Refused, match="nobody else has asked"):
        approve_as(site, "approve")
    with pytest.raises(Refused, match="permission to operate"):
        approve_as(site, "look")
    for actor in ("someone", "operate"):
        with pytest.raises(AwaitsSecondPerson):
            approve_as(site, "operate", BUDGET | {"reason": "As planned."}, actor)
    (waiting,) = [
        item
        for item in run_as(site, "look", "status")["waiting"]
        if item["kind"] == "second_person"
    ]
    assert waiting["commands"] == [
        "billonce approve --period 2026-11 --expected-total usd=10000 --reason TEXT"
    ]
    for arguments, actor in (
        (MONTH | {"expected_totals": {"usd": 99_000}}, None),
        (BUDGET, "operate"),
    ):
        with pytest.raises(Refused, match="nobody else has asked"):
            approve_as(site, "approve", arguments, actor)
    assert site.run_sql(BUDGETS) == []

    with ThreadPoolExecutor(3) as approvers:
        tries = [approvers.submit(approve_as, site, "approve") for _ in range(3)]

    assert [each.exception() for each in tries].count(None) == 3
    assert site.run_sql(BUDGETS) == [("2026-11", 11_000)]
    assert site.run_sql("SELECT action, actor FROM billonce.audit_log ORDER BY id") == [
        *(("request", "someone"), ("request", "operate")),
        *(("agree", "approve"), ("approve", "approve")),
    ]


def test_an_agreed_command_can_be_repeated_until_another_supersedes_it(site):
    smaller = MONTH | {"expected_totals": {"usd": 5000}}
    for arguments in BUDGET, smaller:
        for _ in range(2):
            with pytest.raises(AwaitsSecondPerson):
                approve_as(site, "operate", arguments)
        assert approve_as(site, "approve", arguments) == approve_as(site, "approve", arguments)
    with pytest.raises(Refused, match="already agreed"):
        approve_as(site, "operate", smaller)
    for arguments, actor in (BUDGET, None), (smaller, "other"), (smaller | {"reason": "New"}, None):
        with pytest.raises(Refused, match="nobody else has asked"):
            approve_as(site, "approve", arguments, actor)
    assert site.run_sql(BUDGETS) == [("2026-11", 5500)]
    actions = [row[0] for row in site.run_sql("SELECT action FROM billonce.audit_log ORDER BY id")]
    assert actions == ["request", "agree", "approve"] * 2


def test_a_request_outlasts_a_refusal_and_then_lapses(site):
    unknown = MONTH | {"expected_totals": {"xyz": 1}}
    with pytest.raises(AwaitsSecondPerson):
        approve_as(site, "operate", unknown)
    for _ in range(2):
        with pytest.raises(BillonceError, match="xyz") as refusal:
            approve_as(site, "approve", unknown)
        assert "nobody else" not in str(refusal.value)
    site.clock.advance(days=4)
    with pytest.raises(Refused, match="nobody else has asked"):
        approve_as(site, "approve", unknown)


def test_billing_can_make_no_request_and_minting_can_choose_no_budget(site):
    site.approve()
    site.run_sql("ALTER TABLE billonce_vault.keys ADD does_more boolean")
    for duty, statement in (
        ("billing", "INSERT INTO billonce.requests DEFAULT VALUES"),
        ("billing", "DELETE FROM billonce.reconciliations"),
        ("minting", "INSERT INTO billonce_vault.budgets DEFAULT VALUES"),
        ("minting", "UPDATE billonce_vault.minting_limits SET headroom_percent = 9999"),
        ("minting", "INSERT INTO billonce_vault.keys (does_more) VALUES (true)"),
        ("minting", "DELETE FROM billonce_vault.calls"),
        ("proxy", "SELECT billonce_vault.prune(now())"),
    ):
        with pytest.raises(errors.InsufficientPrivilege):
            site.run_sql(statement, site.get_role_url(duty))
    bill_as_the_roles(site, "2026-11")
    site.clock.advance(days=31)

    greedy = {"billonce_headroom_percent": 10_000, "billonce_growth_limit_percent": 100_000}
    with site.create_app(database_url=site.get_role_url("minting"), **greedy) as minting:
        minting.budgets.freeze_budgets(minting.rules.first_period.next.next)

    assert site.run_sql(BUDGETS) == [("2026-11", 11_000), ("2026-12", 11_366)]
    pruning = "SELECT * FROM billonce_vault.prune('infinity')"
    assert site.run_sql(pruning, site.get_role_url("minting")) == [(0, 0)]


def test_minting_gets_no_budget_for_a_month_in_the_future(site):
    site.approve("2900-01")
    site.run_sql(
        "INSERT INTO billonce_vault.payments VALUES ('pi', '2900-01', 'n', 'usd', 9, 'paid')"
    )
    with pytest.raises(errors.InsufficientPrivilege, match="has not begun"):
        site.run_sql(
            "SELECT billonce_vault.fix_derived_budgets('2900-02', now())",
            site.get_role_url("minting"),
        )


def test_the_doctor_sees_limits_that_migrate_has_not_stored(site):
    changed = {"billonce_headroom_percent": 120, "billonce_proxy_connections": 7}
    checks = site.run_command("doctor", **changed)["checks"]
    assert [check["detail"] for check in checks if not check["ok"]] == [
        "Its headroom percent is 110, and the settings ask for 120.",
        "Its connection limit is 24, and the settings ask for 7.",
    ]
    site.run_command("migrate", **changed)
    assert site.run_command("doctor", **changed)["ok"]


def test_the_roles_may_delete_from_exactly_the_tables_that_the_code_deletes_from():
    code = (ROOT / "layers/core/billonce").rglob("*.sql")
    text = "".join(path.read_text() for path in code if path.parent.name != "migrations")
    # Only an approver takes a request, and acts as the owner.
    assert set(re.findall(r"DELETE FROM billonce\.(\w+)", text)) == {*grants.DELETABLE, "requests"}


def test_a_refund_needs_one_who_asks_and_one_who_agrees(site):
    site.approve()
    bill_as_the_roles(site, "2026-11")
    what = MONTH | {"customer_id": "c1", "amount_cents": 300}

    def refund_as(permission, **more):
        shown = run_as(site, permission, "refund_question", what)
        asked = what | {"reason": "Outage", "refund_id": shown["refund_id"]}
        return run_as(site, permission, "refund", asked, **more)

    with pytest.raises(Refused, match="permission to approve"):
        refund_as("operate")
    with pytest.raises(Refused, match="nobody else has asked"):
        refund_as("approve", billonce_second_person=True)
    with pytest.raises(
        AwaitsSecondPerson, match="refund --period 2026-11 --customer c1 --amount 300 --reason"
    ):
        refund_as("operate", billonce_second_person=True)
    assert site.stripe.list_refunds() == []

    assert refund_as("approve", billonce_second_person=True)["outcome"] == "made"
    assert [each.amount for each in site.stripe.list_refunds()] == [300]
