"""The database's table of allowed state transitions, tested on every pair of states."""

import re
from itertools import permutations

import psycopg2
import pytest

from billonce.model.record import State
from tests.environment import PERIOD

STATES = [state.value for state in State]
# Apart from these, money that Stripe took is recorded from any state but `paid`.
ORDINARY_MOVES = {
    "planned": "held zero carried external prepared failed void",
    "held": "planned zero carried external void",
    "zero": "planned held carried external",
    "carried": "planned held zero external",
    "external": "planned held zero carried void",
    "prepared": "confirming invoiced declined planned failed void",
    "confirming": "prepared declined planned failed void",
    "processing": "invoiced declined planned failed",
    "invoiced": "planned failed void",
    "declined": "confirming planned failed void",
    "failed": "planned held zero carried external prepared void",
    "void": "",
    "received": "",
}
PAIRS = set(permutations(STATES, 2))
LEGAL = PAIRS & {
    (old, new)
    for old, moves in ORDINARY_MOVES.items()
    for new in (*moves.split(), "paid", "processing")
}
WITH_COLLECTION = ("prepared", "confirming", "processing", "invoiced", "paid", "declined")
INVOICE = {"invoice_id": "in_1", "invoice_number": "A-1"}


def insert_record(cursor, name, **columns):
    cursor.execute(
        "INSERT INTO billonce.billing_records (period, customer_id, reason, currency, usage_cents,"
        f" stripe_customer_id, created_at, updated_at, updated_by, {', '.join(columns)})"
        f" VALUES (%s, %s, 'any', 'usd', 100, 'cus', now(), now(), ''{', %s' * len(columns)})",
        (PERIOD, name, *columns.values()),
    )


def update_record(cursor, name, **columns):
    changes = ", ".join(f"{column} = %s" for column in columns)
    cursor.execute(
        f"UPDATE billonce.billing_records SET {changes} WHERE customer_id = %s",
        (*columns.values(), name),
    )


@pytest.fixture
def cursor(environment):
    with environment.open_app() as app, app.ledger.database.connection() as connection:
        yield connection.cursor()


def list_accepted_transitions(cursor):
    """Each row is valid before and after its transition, so no other constraint rejects it."""
    accepted = set()
    for old, new in sorted(PAIRS):
        name = f"{old}-{new}"
        terms, id_ = ("net30", "invoice_id") if "invoiced" in name else ("charge", "intent_id")
        before, after = (
            {
                "state": state,
                id_: name if state in WITH_COLLECTION else None,
                "invoice_number": "A-1" if state == "invoiced" else None,
            }
            for state in (old, new)
        )
        insert_record(cursor, name, terms=terms, **before)
        canceled = {f"canceled_{id_}": None if after[id_] else before[id_]}
        try:
            update_record(cursor, name, **after, **canceled)
            accepted.add((old, new))
        except psycopg2.errors.CheckViolation as error:
            why = "a payment is never undone" if old == "paid" else f"{old} cannot become {new}"
            assert why in str(error)
    return accepted


def test_the_database_accepts_exactly_the_legal_moves(cursor):
    assert list_accepted_transitions(cursor) == LEGAL


def test_it_is_the_table_that_refuses_the_others(environment, cursor):
    [(definition,)] = environment.execute_sql(
        "SELECT pg_get_functiondef('billonce.check_move'::regproc)"
    )
    without_table, found = re.subn(r"(?s)NEW\.state <> ALL \(CASE.*?\[\]\)", "false", definition)
    assert found == 1
    environment.execute_sql(without_table)
    assert list_accepted_transitions(cursor) == {(old, new) for old, new in PAIRS if old != "paid"}


@pytest.mark.parametrize(("terms", "state"), [("invoice", "confirming"), ("net30", "invoiced")])
def test_a_failed_bill_goes_on_with_the_invoice_that_it_kept(environment, cursor, terms, state):
    insert_record(cursor, "a", state="failed", terms=terms, **INVOICE)
    update_record(cursor, "a", state=state)
    assert (environment.read_record("a").state, environment.read_record("a").invoice_id) == (
        state,
        "in_1",
    )


@pytest.mark.parametrize(
    ("before", "change", "why"),
    [
        ({"state": "prepared"}, {"state": "confirming"}, "net terms is never charged"),
        ({"state": "failed"}, {"state": "confirming"}, "net terms is never charged"),
        ({"state": "invoiced"}, {"invoice_id": "in_2"}, "only once Stripe shows it void"),
        (
            {"state": "invoiced"},
            {"state": "planned", "invoice_id": None, "invoice_number": None},
            "only once Stripe shows it void",
        ),
        ({"state": "prepared"}, {"terms": "invoice"}, "are fixed"),
        ({"state": "invoiced"}, {"usage_cents": 200}, "are fixed"),
        ({"state": "paid"}, {"tax_cents": 19}, "never undone"),
    ],
)
def test_what_an_invoice_forbids(cursor, before, change, why):
    insert_record(cursor, "a", terms="net30", **before, **INVOICE)
    with pytest.raises(psycopg2.errors.CheckViolation, match=why):
        update_record(cursor, "a", **change)


@pytest.mark.parametrize(
    ("terms", "column"),
    [("net30", "intent_id"), ("external", "intent_id"), ("external", "invoice_id")],
)
def test_a_collection_must_fit_the_terms(cursor, terms, column):
    with pytest.raises(psycopg2.errors.CheckViolation, match="collection_fits_terms"):
        insert_record(cursor, "a", state="prepared", terms=terms, **{column: "id"})
