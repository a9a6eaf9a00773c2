import uuid
from datetime import timedelta

import pytest
import stripe
from pydantic import SecretStr

from billonce.db import Database
from billonce.model.errors import BadInput, BillonceError, VaultUnavailable
from billonce.model.period import Period
from billonce.vault.budgets import Budgets
from billonce.vault.grants import grant_vault_roles
from billonce.vault.keys import LocalVault
from billonce.vault.proxy import Proxy
from billonce.vault.transports import create_wsgi_application
from billonce_http import serve_wsgi

NOVEMBER = Period(2026, 11)
DETAILS = {"namespace": "billing", "label": "test", "lifetime": timedelta(hours=1)}


def test_no_secret_is_stored_or_shown(rig, caller):
    caller.pay(100)
    assert rig.expect_error(caller.v1.invoices.retrieve, caller.secret) == (403, "vault_forbidden")
    stored = rig.execute_sql("TABLE billonce_vault.keys") + rig.execute_sql(
        "TABLE billonce_vault.calls"
    )
    assert caller.secret.startswith("vault_key_")
    assert caller.secret[10:30] not in repr(stored) + repr(caller.key)


def test_an_expired_revoked_or_unknown_key_reaches_nothing(rig, caller):
    revoked = rig.create_caller()
    rig.vault.revoke(revoked.key.id)
    assert rig.expect_error(revoked.create, 100) == (401, "vault_key_revoked")
    rig.clock.now = caller.key.expires_at
    assert rig.expect_error(caller.create, 100) == (401, "vault_key_expired")
    for secret in ("vault_key_" + "0" * 64, rig.stripe.secret_key):
        client = stripe.StripeClient(secret, base_addresses={"api": rig.url})
        assert rig.expect_error(client.v1.charges.list) == (401, "vault_key_invalid")
    assert rig.stripe.requests == []


def test_mint_refuses_bad_input(rig):
    vault = LocalVault(rig.database, rig.clock, live=True, first_period=NOVEMBER)
    assert vault.mint(NOVEMBER, **DETAILS).live
    for period, changes, cause in [
        (NOVEMBER.next, {}, "has not ended"),
        (NOVEMBER.previous, {}, "before the first period"),
        (NOVEMBER, {"lifetime": timedelta(0)}, "lifetime"),
        (NOVEMBER, {"lifetime": timedelta(days=93)}, "lifetime"),
        (NOVEMBER, {"namespace": ""}, "namespace"),
        (NOVEMBER, {"label": "a\x00b"}, "label"),
    ]:
        with pytest.raises(BadInput, match=cause):
            vault.mint(period, **DETAILS | changes)


def test_a_database_that_is_gone_or_not_migrated_makes_the_vault_unavailable(
    rig, empty_database_url
):
    rig.drop_database()
    with pytest.raises(VaultUnavailable):
        rig.vault.mint(NOVEMBER, **DETAILS)
    with pytest.raises(VaultUnavailable):
        rig.vault.revoke("vk_any")
    with (
        Database(SecretStr(empty_database_url)) as empty,
        pytest.raises(VaultUnavailable, match="billonce migrate"),
    ):
        LocalVault(empty, rig.clock, live=False).mint(NOVEMBER, **DETAILS)


def test_pruning_leaves_live_keys_and_the_books(rig, caller):
    caller.pay(700)
    rig.clock.advance(days=41)
    fresh = rig.create_caller()
    fresh.pay(100)
    assert rig.vault.prune(timedelta(days=10)) == {"keys": 1, "calls": 2}
    fresh.pay(100)
    assert rig.get_reserved_cents() == 900


def test_each_role_can_do_its_job_and_neither_can_change_a_limit(rig):
    roles = {name: f"{name}_{uuid.uuid4().hex}" for name in ("minting_role", "proxy_role")}
    for role in roles.values():
        rig.execute_sql(f"CREATE ROLE {role}")
    with rig.database.connection() as connection:
        grant_vault_roles(connection, **roles)
    minting, proxying = (
        Database(SecretStr(f"{rig.database_url}?options=-crole%3D{role}"))
        for role in roles.values()
    )
    rig.set_limit(1000, "2026-10")
    rig.vault = LocalVault(minting, rig.clock, live=False)
    application = create_wsgi_application(Proxy(proxying, rig.upstream, rig.clock))
    with minting, proxying, serve_wsgi(application, threads=2) as rig.url:
        october = rig.create_caller("2026-10")
        october.pay(600)
        october.charge(400)
        november = rig.create_caller()
        assert november.key.budgets["usd"].limit_cents == 1100
        rig.vault.revoke(november.key.id)
        assert rig.vault.prune(timedelta(0)) == {"keys": 0, "calls": 0}
        for database in (minting, proxying):
            with pytest.raises(BillonceError, match="permission denied"):
                Budgets(database, rig.clock).approve_budgets(NOVEMBER, {"usd": 10**6}, actor="test")
            with pytest.raises(BillonceError, match="denied"), database.connection() as connection:
                connection.cursor().execute("UPDATE billonce_vault.budgets SET limit_cents = 9999")


def test_a_key_for_a_month_left_behind_the_first_period_can_only_read_and_cancel(rig, caller):
    intent = caller.create(1000)
    rig.vault = LocalVault(rig.database, rig.clock, live=False, first_period=NOVEMBER.next)
    late = rig.create_caller()
    refused = (403, "vault_forbidden")
    assert rig.expect_error(late.confirm, intent) == refused
    assert rig.expect_error(late.create, 1000) == rig.expect_error(late.charge, 1000) == refused
    assert late.v1.payment_intents.retrieve(intent.id).amount == 1000
    assert late.v1.payment_intents.cancel(intent.id).status == "canceled"
    assert rig.get_collected_cents() == 0
