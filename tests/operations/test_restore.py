"""The guide's steps for restoring a backup, and the deploy guide's for the owner."""

import re
from pathlib import Path

import pytest
from psycopg2 import errors
from psycopg2.extensions import make_dsn

from billonce.model.errors import Refused
from tests.operations.test_roles import bill_as_the_roles

NOVEMBER = {"period": "2026-11"}


def test_a_month_that_the_backup_never_opened_is_finished_with_no_second_payment(site, postgres):
    site.run_command("migrate")
    site.approve()
    backup = f"{site.prefix}_backup"
    postgres.create_database(backup, template=site.prefix)
    site.run_sql(f"ALTER DATABASE {backup} OWNER TO {site.owner}", postgres.get_url())
    void = NOVEMBER | {"customer_id": "c1", "reason": "paid by wire", "paid_elsewhere": True}
    site.stripe.add_customer("cus_1", "insufficient_funds")
    bill_as_the_roles(site, "2026-11")
    site.run_command("void", void)
    site.stripe.set_method("cus_1", "ok")
    site.clock.advance(days=3)

    site.url = site.settings["database_url"] = make_dsn(site.url, dbname=backup)
    with pytest.raises(Refused) as refusal:
        site.run_command("migrate")
    site.run_sql(str(refusal.value).partition("run: ")[2])
    site.run_command("migrate")
    assert bill_as_the_roles(site, "2026-11")["cause"] == "ledger_halted"
    site.run_command("void", void)
    site.run_command("resume", {"reason": "restored"})

    assert bill_as_the_roles(site, "2026-11")["counts"] == {"paid": 9, "void": 1}
    assert len(site.stripe.payments()) == 9
    assert site.run_command("reconcile", NOVEMBER)["is_clean"]


def test_the_billing_role_reads_the_whole_fingerprint_and_cannot_clear_a_halt(site):
    site.run_command("migrate")
    url = site.get_role_url("billing")
    [(fingerprint,)] = site.run_sql("SELECT billonce.get_fingerprint()", url)
    assert set(fingerprint) == {"system", "timeline", "database", "table"}
    for statement in (
        "UPDATE billonce.identity SET fingerprint = '{}'",
        "UPDATE billonce.halts SET id = gen_random_uuid()",
        "DELETE FROM billonce.halts",
        "INSERT INTO billonce.halt_confirmations DEFAULT VALUES",
    ):
        with pytest.raises(errors.InsufficientPrivilege):
            site.run_sql(statement, url)


def test_the_guides_grants_are_enough_for_an_owner_of_nothing_else(site):
    guide = (Path(__file__).parents[2] / "docs/deploy.md").read_text()
    grants = "".join(re.findall(r"GRANT .* TO billonce_owner.*;", guide))
    for theirs, ours in [
        ("billonce_owner", site.owner),
        ("warehouse", site.prefix),
        ("usage_events_daily", "usage"),
    ]:
        grants = grants.replace(theirs, ours)
    site.run_sql(f"REASSIGN OWNED BY {site.owner} TO postgres; {grants}", site.superuser_url)

    assert site.run_command("migrate")["warnings"] == []
    assert site.run_command("doctor")["ok"]
