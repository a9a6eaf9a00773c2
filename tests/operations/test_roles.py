import traceback

import pytest
from psycopg2 import errors
from psycopg2.extensions import make_dsn

from billonce.admin.roles import get_role_name
from billonce.billing.plan import plan_period
from billonce.billing.run import run
from billonce.model.errors import BadInput, BillonceError, DatabaseUnavailable, Refused
from billonce.model.period import Period
from billonce.settings import load_settings
from billonce.vault.transports import create_wsgi_application
from billonce_http import serve_wsgi
from billonce_sandbox.postgres import Postgres

NOVEMBER = Period(2026, 11)
BUDGET_WRITES = [
    "UPDATE billonce_vault.budgets SET limit_cents = 0",
    "DELETE FROM billonce_vault.budgets",
    "INSERT INTO billonce_vault.approvals DEFAULT VALUES",
]
DENIED = {
    "billing": [
        *BUDGET_WRITES,
        "INSERT INTO billonce_vault.budgets DEFAULT VALUES",
        "SELECT FROM billonce_vault.keys",
        "UPDATE billonce_vault.totals SET reserved_cents = 0",
        "INSERT INTO billonce.pause DEFAULT VALUES",
        "UPDATE billonce.pause SET reason = ''",
        "DELETE FROM billonce.pause",
        "TRUNCATE billonce.pause",
        "INSERT INTO billonce.waivers DEFAULT VALUES",
        "UPDATE billonce.waivers SET until = 'infinity'",
        "INSERT INTO billonce.accepted_differences DEFAULT VALUES",
        "UPDATE billonce.audit_log SET actor = ''",
        "DELETE FROM billonce.audit_log",
        "TRUNCATE billonce.audit_log",
        "DELETE FROM billonce.billing_records",
        "DELETE FROM billonce.migrations",
        "ALTER TABLE billonce.billing_records DISABLE TRIGGER check_move",
        "CREATE TABLE billonce.extra ()",
        "UPDATE analytics.usage SET amount_cents = 0",
        "CREATE ROLE another",
    ],
    "minting": [
        *BUDGET_WRITES,
        "UPDATE billonce_vault.totals SET reserved_cents = 0",
        "SELECT FROM billonce.billing_records",
        "SELECT FROM analytics.usage",
    ],
    "proxy": [
        *BUDGET_WRITES,
        "INSERT INTO billonce_vault.budgets DEFAULT VALUES",
        "INSERT INTO billonce_vault.keys DEFAULT VALUES",
        "SELECT FROM billonce.billing_records",
        "SELECT FROM analytics.usage",
    ],
}


@pytest.fixture(scope="module")
def postgres():
    """Postgres 16 restricted the privileges of CREATEROLE."""
    with Postgres(minimum_version=16) as server:
        yield server


def bill_as_the_roles(site, period):
    with (
        site.create_app(database_url=site.get_role_url("minting")) as minting,
        site.create_app(database_url=site.get_role_url("proxy")) as proxy,
        serve_wsgi(create_wsgi_application(proxy.vault_parts.proxy), threads=8) as proxy_url,
        site.create_app(
            database_url=site.get_role_url("billing"),
            billonce_proxy_url=proxy_url,
            stripe_secret_key=None,
        ) as billing,
    ):
        billing.vault = minting.vault
        return run(billing.billing, Period.parse(period)).as_dict()


def test_two_months_are_billed_as_the_roles(site):
    assert site.run_command("migrate")["warnings"] == []
    site.run_sql("""
        INSERT INTO analytics.usage VALUES
            ('small', 'cus_small', '2026-11', 30), ('stolen', 'cus_stolen', '2026-11', 500)
    """)
    site.stripe.add_customer("cus_stolen", "stolen_card")
    site.stripe.add_customer("cus_1")
    site.stripe.add_charge("cus_1", 1000, description="Billing for 2026-11")
    site.approve()
    alert = site.monte_carlo.open_alert()
    assert bill_as_the_roles(site, "2026-11")["cause"] == "incident"
    site.monte_carlo.resolve_alert(alert)

    november = bill_as_the_roles(site, "2026-11")
    site.clock.advance(days=31)
    site.run_sql("UPDATE analytics.usage SET billing_period = '2026-12', amount_cents = 900")
    site.run_sql("DELETE FROM analytics.usage WHERE customer_id IN ('stolen', 'c10')")
    december = bill_as_the_roles(site, "2026-12")

    assert (november["status"], december["status"]) == ("complete", "complete")
    assert (november["counts"]["paid"], november["counts"]["carried"]) == (10, 1)
    amounts = sorted(payment.amount for payment in site.stripe.payments())
    assert amounts == [900] * 9 + [930] + [1000] * 10


def test_each_role_is_denied_what_is_not_its_work(site):
    site.run_command("migrate")
    allowed = []
    for duty, statements in DENIED.items():
        for statement in statements:
            try:
                site.run_sql(statement, site.get_role_url(duty))
            except errors.InsufficientPrivilege:
                continue
            allowed.append((duty, statement))
    assert allowed == []


def test_a_second_migrate_changes_passwords_and_takes_back_a_stray_grant(site):
    roles = site.run_command("migrate")["roles"]
    old_url = site.get_role_url("billing")
    site.run_sql(f"GRANT DELETE ON billonce.pause TO {roles[0]}")
    site.passwords[roles[0]] = "rotated"

    assert site.run_command("migrate")["roles"] == roles == list(site.passwords)

    with pytest.raises(DatabaseUnavailable, match="password authentication failed"):
        site.run_sql("SELECT", old_url)
    with pytest.raises(errors.InsufficientPrivilege):
        site.run_sql("DELETE FROM billonce.pause", site.get_role_url("billing"))


def test_billing_can_use_a_table_that_a_later_migration_adds(site):
    site.run_command("migrate")
    site.run_sql("CREATE TABLE billonce.later (id serial)")
    insert = "INSERT INTO billonce.later DEFAULT VALUES RETURNING id"
    assert site.run_sql(insert, site.get_role_url("billing")) == [(1,)]


def test_no_role_is_made_without_passwords(site):
    assert site.run_command("migrate", billonce_role_passwords={})["roles"] == []
    assert site.run_sql(f"SELECT rolname FROM pg_roles WHERE rolname ~ '^{site.prefix}'") == [
        (site.owner,)
    ]


def test_a_table_that_someone_else_owns_gets_the_grant_to_run(site):
    site.run_sql(
        f"ALTER TABLE analytics.usage OWNER TO postgres;"
        f"GRANT SELECT ON analytics.usage TO {site.owner}",
        site.superuser_url,
    )
    (warning,) = site.run_command("migrate")["warnings"]

    site.run_sql(warning.removeprefix("Have the table's owner run: "), site.superuser_url)

    assert site.run_sql("SELECT count(*) FROM analytics.usage", site.get_role_url("billing")) == [
        (10,)
    ]
    assert site.run_command("migrate")["warnings"] == []


def test_a_grant_that_stands_is_no_warning_when_the_owner_cannot_see_the_table(site):
    site.run_command("migrate")
    site.run_sql(
        f"ALTER TABLE analytics.usage OWNER TO postgres;"
        f"REVOKE ALL ON analytics.usage FROM {site.owner}",
        site.superuser_url,
    )
    assert site.run_command("migrate")["warnings"] == []


@pytest.mark.parametrize(
    ("usage", "warnings"), [("analytics.not_built_yet", 1), ("s3://bucket/usage/", 0)]
)
def test_a_missing_table_is_a_warning_and_a_file_needs_no_grant(site, usage, warnings):
    assert len(site.run_command("migrate", billonce_usage=usage)["warnings"]) == warnings


def test_two_ledgers_on_one_server_cannot_share_a_prefix(site, postgres):
    site.run_command("migrate")
    site.run_sql(f"CREATE DATABASE {site.prefix}_staging OWNER {site.owner}", postgres.get_url())
    staging = make_dsn(site.url, dbname=f"{site.prefix}_staging")
    others = dict.fromkeys(site.passwords, "another")

    with pytest.raises(Refused, match="Choose another role prefix"):
        site.run_command("migrate", database_url=staging, billonce_role_passwords=others)

    assert site.run_sql("SELECT 1", site.get_role_url("billing")) == [(1,)]


def test_a_role_with_the_owners_rights_is_refused(site):
    site.run_sql(f"CREATE ROLE {site.prefix}_billing IN ROLE {site.owner}", site.superuser_url)
    with pytest.raises(Refused, match="has the owner's rights"):
        site.run_command("migrate")


def test_no_password_reaches_the_servers_log_or_an_error(site, postgres):
    site.run_sql(f"ALTER ROLE {site.owner} SET log_statement = 'all'", site.superuser_url)
    result = site.run_command("migrate")
    site.run_sql(f"ALTER ROLE {site.owner} NOCREATEROLE", site.superuser_url)

    with pytest.raises(BillonceError, match="needs CREATEROLE") as refusal:
        site.run_command("migrate")

    log = (postgres.directory / "log").read_text()
    assert f'CREATE ROLE "{site.prefix}_billing"' in log
    assert "hush" not in log + str(result) + "".join(traceback.format_exception(refusal.value))


def test_bad_passwords_are_named_and_never_quoted(site, monkeypatch):
    del site.passwords[f"{site.prefix}_proxy"]
    with pytest.raises(BadInput, match=f"password for the role {site.prefix}_proxy"):
        site.run_command("migrate")

    monkeypatch.setenv("BILLONCE_ROLE_PASSWORDS", '{"billonce_billing": "hush')
    with pytest.raises(BadInput, match="BILLONCE_ROLE_PASSWORDS is not valid") as refusal:
        load_settings()
    assert "hush" not in str(refusal.value)


def test_the_billing_role_writes_lines_and_names_only_columns_that_it_may_read(site):
    site.run_command("migrate")
    role = get_role_name(load_settings(**site.settings), "billing")
    site.run_sql(f"""
        ALTER TABLE analytics.usage ADD product text DEFAULT 'api', ADD margin int;
        INSERT INTO analytics.usage VALUES
            ('ann', 'cus_ann', '2026-11', 100, 'api', 1),
            ('ann', 'cus_ann', '2026-11', 200, 'disk', 2);
        REVOKE SELECT ON analytics.usage FROM {role};
        GRANT SELECT (customer_id, stripe_customer_id, billing_period, amount_cents, product)
            ON analytics.usage TO {role}
    """)

    def plan_as_the_role(**settings):
        # As in a stack, where the billing role has no right to the vault. Planning calls neither.
        settings |= {"billonce_vault_function": "vault", "billonce_proxy_url": "http://127.0.0.1:1"}
        with site.create_app(database_url=site.get_role_url("billing"), **settings) as app:
            app.ledger.periods.open_period(NOVEMBER, app.rules.namespace)
            plan_period(app.billing, NOVEMBER)
            return app.ledger.records.get(NOVEMBER, "ann"), app.ledger.lines.list_lines(
                NOVEMBER, "ann"
            )

    assert "differ in 'product'. " in plan_as_the_role()[0].detail
    _, lines = plan_as_the_role(billonce_line_columns="product")
    assert [(line.description, line.amount_cents) for line in lines] == [
        ("api", 100),
        ("disk", 200),
    ]
