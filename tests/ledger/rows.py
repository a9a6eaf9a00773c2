"""Rows that the stage tests start from."""

NOW = "2026-12-01"
TERMS = {"customer_id": "a", "stripe_customer_id": "cus_a", "currency": "usd"}
ROW = TERMS | {"period_value": "2026-11", "amount_cents": 4900}
USAGE = TERMS | {"source_rows": 1, "source_cents": 4900, "has_usage": True, "rows_seen": "rows"}
BILL = TERMS | {"state": "planned", "usage_cents": 4900, "adjustment_cents": 0}


def insert_bill(stages, period, **values):
    stamps = {"period": period, "created_at": NOW, "updated_at": NOW, "updated_by": "test"}
    stages.insert_rows("billonce.billing_records", BILL | stamps | {"reason": "test"} | values)


def insert_period(stages, period, **values):
    stages.insert_rows(
        "billonce.periods", {"period": period, "namespace": "n", "opened_at": NOW} | values
    )
