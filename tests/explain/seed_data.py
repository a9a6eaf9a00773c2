from billonce.model.idempotency import DEFAULT_NAMESPACE
from billonce.model.tags import Tags
from tests.environment import PERIOD


def add_tagged_charge(
    environment, customer_id, cents, period=PERIOD, namespace=DEFAULT_NAMESPACE, **rest
):
    metadata = Tags(customer_id, period, namespace).as_metadata()
    return environment.stripe.add_charge(f"cus_{customer_id}", cents, metadata=metadata, **rest)


def add_legacy_charge(environment, customer_id, cents, **rest):
    description = f"Billing for {PERIOD}"
    return environment.stripe.add_charge(
        f"cus_{customer_id}", cents, description=description, **rest
    )


def summarize_differences(result, explained=False):
    return sorted(
        (each["kind"], each["customer_id"], each["amount_cents"])
        for each in result["differences"]
        if each["explained"] == explained
    )


def dump_ledger(environment):
    """Every row of every table of the ledger and the vault."""
    tables = environment.execute_sql(
        "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname ~ '^billonce'"
    )
    return {
        name: environment.execute_sql(f"SELECT t::text FROM {name} t ORDER BY 1")
        for (name,) in tables
    }


HOSTILE_IDS = ("</script><img src=x onerror=alert(1)>", "=HYPERLINK(1)", "it's $(here); [red]`x`")


def hold_hostile_ids(environment, period=PERIOD):
    """Each has two rows that disagree."""
    for number, customer_id in enumerate(HOSTILE_IDS):
        for cents in (1000, 2000):
            environment.execute_sql(
                "INSERT INTO usage_events_daily VALUES (%s, %s, %s, %s)",
                *(customer_id, f"cus_odd{number}", period, cents),
            )


def insert_failed_records(environment, count):
    """Quicker than declining them one by one."""
    environment.execute_sql(
        "INSERT INTO billonce.billing_records (period, customer_id, state, reason, currency,"
        " stripe_customer_id, usage_cents, created_at, updated_at, updated_by)"
        " SELECT %s, 'many' || n, 'failed', 'no_payment_method', 'usd', 'cus_' || n, 100 + n,"
        " now(), now(), 'test' FROM generate_series(1, %s) AS n",
        *(PERIOD, count),
    )


def build_executor(environment):
    return lambda name, arguments: environment.run_command(name, **arguments)
