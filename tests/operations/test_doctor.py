import json

import pytest
from psycopg2.extensions import make_dsn

from billonce.model.results.setup import DoctorResult
from billonce_cli.commands.setup import show_checks
from billonce_cli.output import create_console
from billonce_http import serve_wsgi
from billonce_sandbox.montecarlo.simulator import DEFAULT_TABLE

WATCHED = f"watched table {DEFAULT_TABLE}"


@pytest.fixture
def site(site):
    site.run_command("migrate")
    return site


def run_doctor(site, **overrides):
    result = site.run_command("doctor", **overrides)
    assert result["ok"] == all(check["ok"] for check in result["checks"])
    assert all(check["ok"] or check["remedy"] for check in result["checks"])
    for secret in ("hush", "vault_key_", "sk_test_", "sk_live_", site.monte_carlo.token):
        assert secret not in json.dumps(result)
    return {check["name"].replace(f"{site.prefix}_", ""): check for check in result["checks"]}


def get_failed_checks(site, **overrides):
    checks = run_doctor(site, **overrides)
    return {name: check["detail"] for name, check in checks.items() if not check["ok"]}


def test_a_sound_site_passes_every_check_and_nothing_is_left_behind(site):
    checks = run_doctor(site)

    assert {name for name, check in checks.items() if check["ok"]} == {
        *("database", "schema", "pooler", "usage", "usage, as billing"),
        *("role billing", "role minting", "role proxy"),
        *("monte carlo", WATCHED, "vault", "stripe access", "stripe mode"),
    }
    assert checks["stripe mode"]["detail"].startswith("Test")
    assert site.stripe.list_intents() == []
    assert site.run_sql("SELECT revoked_at IS NOT NULL FROM billonce_vault.keys") == [(True,)]
    assert site.run_sql("SELECT period FROM billonce.periods") == []


def test_a_database_that_is_down_hides_nothing_about_monte_carlo(site):
    checks = run_doctor(site, database_url=make_dsn(site.url, dbname="absent"))
    assert "does not exist" in checks["database"]["detail"]
    assert {name for name, check in checks.items() if check["ok"]} == {"monte carlo", WATCHED}
    assert [name for name, c in checks.items() if not (c["ok"] or c["skipped"])] == ["database"]


def test_a_skipped_check_is_not_shown_as_a_failure(site, capsys):
    result = site.run_command("doctor", database_url=make_dsn(site.url, dbname="absent"))
    show_checks(create_console(), DoctorResult.read(result))
    shown = capsys.readouterr().out
    assert (shown.count("FAIL"), shown.count("To mend"), "migrate" in shown) == (1, 1, False)


def test_an_open_alert_is_mentioned_and_fails_nothing(site, capsys):
    assert site.run_command("doctor")["warnings"] == []
    alert = site.monte_carlo.open_alert(title="Volume anomaly")
    result = site.run_command("doctor")
    show_checks(create_console(), DoctorResult.read(result))
    assert result["ok"]
    assert "An open alert would halt a run: Volume anomaly" in capsys.readouterr().out

    site.run_command("waive", {"alert_id": alert, "until": "2026-12-05", "reason": "Stale"})
    assert "is waived" in site.run_command("doctor")["warnings"][0]


def test_a_read_only_database(site):
    url = make_dsn(site.url, options="-c default_transaction_read_only=on")
    assert "read-only" in get_failed_checks(site, database_url=url)["database"]


def test_a_migration_that_is_missing(site):
    site.run_sql("DELETE FROM billonce.migrations WHERE name LIKE '002%%'")
    assert list(get_failed_checks(site)) == ["schema"]


def test_a_rebuilt_table_is_readable_by_the_owner_and_not_by_billing(site):
    site.run_sql("""
        CREATE TABLE analytics.rebuilt AS TABLE analytics.usage;
        DROP TABLE analytics.usage;
        ALTER TABLE analytics.rebuilt RENAME TO usage
    """)
    found = get_failed_checks(site)
    assert list(found) == ["usage, as billing"]
    assert "permission denied" in found["usage, as billing"]

    site.run_command("migrate")
    assert get_failed_checks(site) == {}


def test_a_table_that_only_the_owners_search_path_finds(site):
    site.run_sql(f"ALTER ROLE {site.owner} SET search_path = analytics")
    assert list(get_failed_checks(site, billonce_usage="usage")) == ["usage, as billing"]


def test_a_missing_column(site):
    site.run_sql("ALTER TABLE analytics.usage DROP amount_cents")
    assert "amount_cents" in get_failed_checks(site)["usage"]


def test_roles_with_too_much_too_little_or_a_stale_password(site):
    site.run_sql(f"""
        GRANT USAGE ON SCHEMA billonce_vault TO {site.prefix}_billing;
        GRANT UPDATE ON billonce_vault.budgets TO {site.prefix}_billing;
        REVOKE INSERT ON billonce_vault.keys FROM {site.prefix}_minting;
        ALTER ROLE {site.prefix}_proxy PASSWORD 'stale'
    """)
    found = get_failed_checks(site)
    assert "password authentication failed" in found.pop("role proxy")
    assert found == {
        "role billing": "It can change billonce_vault.budgets.",
        "role minting": "It lacks INSERT on billonce_vault.keys.",
    }


def test_each_watched_table_is_judged_by_itself(site):
    site.monte_carlo.add_table("a:b.muted")
    site.monte_carlo.mute_table("a:b.muted")
    found = get_failed_checks(site, billonce_watched_tables=f"a:b.typo,{DEFAULT_TABLE},a:b.muted")
    assert list(found) == ["watched table a:b.typo", "watched table a:b.muted"]
    assert "is muted" in found["watched table a:b.muted"]


@pytest.mark.parametrize(("limit", "advised"), [(61, 58), (120, 116), (20, 7)])
def test_a_limit_on_old_alerts_is_found_and_the_advice_works(site, limit, advised):
    site.monte_carlo.set_max_lookback(days=limit)
    found = get_failed_checks(site)
    assert list(found) == ["alert history"]
    assert "starts too long ago" in found["alert history"]
    assert f"BILLONCE_ALERT_LOOKBACK_DAYS={advised}" in run_doctor(site)["alert history"]["remedy"]
    assert get_failed_checks(site, billonce_alert_lookback_days=advised) == {}


def test_a_key_that_cannot_read_events_is_found_before_an_alert_needs_them(site, monkeypatch):
    def raise_permission_error(*_, **__):
        raise PermissionError("Events are forbidden")

    monkeypatch.setattr(site.monte_carlo._account, "_get_events", raise_permission_error)
    assert "Events are forbidden" in get_failed_checks(site)[WATCHED]


def test_a_wrong_monte_carlo_key_matters_only_with_the_gate_on(site):
    found = get_failed_checks(site, mcd_default_api_token="wrong")
    assert "refused the API key" in found["monte carlo"]
    assert list(found) == ["monte carlo", WATCHED]
    assert get_failed_checks(site, mcd_default_api_token="wrong", billonce_gate="none") == {}


def test_a_wrong_stripe_key(site):
    assert list(get_failed_checks(site, stripe_secret_key="sk_test_wrong")) == ["stripe access"]
    assert list(get_failed_checks(site, stripe_secret_key="pk_test_1")) == [
        "stripe access",
        "stripe mode",
    ]


def test_a_restricted_key_that_lacks_a_permission(site):
    def reject_charge_reads(environ, start_response):
        if environ["PATH_INFO"] != "/v1/charges":
            return site.stripe(environ, start_response)
        start_response("403 Forbidden", [])
        return [b'{"error": {"message": "Having rak_charge_read would allow this."}}']

    with serve_wsgi(reject_charge_reads, threads=2) as url:
        found = get_failed_checks(site, stripe_api_base=url)
    assert list(found) == ["stripe access"]
    assert "Cannot read Charges" in found["stripe access"]
    assert "rak_charge_read" in found["stripe access"]


def test_a_key_that_cannot_read_setup_intents_or_events_passes_with_warnings(site):
    permissions = {"payment_intents": "write", "customers": "read", "charges": "read"}
    result = site.run_command(
        "doctor", stripe_secret_key=site.stripe.add_restricted_key(permissions)
    )
    [warning, not_polled] = result["warnings"]
    assert result["ok"] and "event_read" in not_polled
    assert "setup_intent_read" in warning and "mandate" in warning


def test_it_says_that_it_makes_no_payment(site, capsys):
    show_checks(create_console(), DoctorResult.read(site.run_command("doctor")))
    shown = " ".join(capsys.readouterr().out.split())
    assert "make no payment" in shown and "billonce rehearse" in shown


def test_a_month_in_which_stripe_refuses_every_payment_fails_until_it_is_collected(environment):
    amounts = environment.add_approved_usage(20)
    environment.stripe.set_confirm_error("Your account cannot currently make charges.")
    environment.run_billing()
    [failed] = [check for check in environment.run_command("doctor")["checks"] if not check["ok"]]
    assert failed["name"] == "payments for 2026-11"
    assert "cannot currently make charges" in failed["detail"]
    environment.stripe.set_confirm_error(None)
    environment.run_billing()
    assert environment.get_paid_amounts() == amounts
    assert environment.run_command("doctor")["ok"]


def test_a_live_key_is_said_to_be_live(site):
    site.stripe.secret_key = "sk_live_simulated"
    checks = run_doctor(site, stripe_secret_key="sk_live_simulated")
    assert checks["stripe mode"]["detail"].startswith("Live")


def test_stripe_is_checked_before_the_first_period_has_ended(site):
    early = {"billonce_first_period": "2026-12"}
    assert get_failed_checks(site, **early) == {}
    assert list(get_failed_checks(site, **early, stripe_secret_key="sk_test_wrong")) == [
        "stripe access"
    ]
