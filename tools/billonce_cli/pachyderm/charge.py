"""The charge step, run per datum. A datum identifies customers; amounts come from the ledger."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from billonce.billing.job import Job
from billonce.billing.job_worker import JobWorker
from billonce.model.errors import BadInput
from billonce.model.record import BillingRecord, State
from billonce.model.result import Cause, RunStoppedError
from billonce.model.rules import Rules
from billonce.services.usage.datums import build_datum_columns, list_datum_files, read_datum
from billonce.services.usage.rows import UsageRow
from billonce.wiring.app import App
from billonce_cli.pachyderm.files import Pfs

RETRY = 1
# The pipeline spec accepts this exit status, since a retry of the job would fail identically.
LEFT_FOR_NEXT_JOB = 3

_TRANSIENT_CAUSES = (
    Cause.BUSY,
    Cause.GATE_UNAVAILABLE,
    Cause.STRIPE_UNAVAILABLE,
    Cause.UNKNOWN_OUTCOMES,
)
_OUTPUT_FIELDS = (
    *("stripe_customer_id", "amount_cents", "currency", "intent_id", "charge_id", "reason"),
    *("terms", "invoice_id", "invoice_number", "tax_cents"),
)


def run_charge_step(app: App, pfs: Pfs) -> int:
    job = pfs.read_job()
    worker = JobWorker(app.ledger, app.stripe, app.create_monitor(), _resolve_rules(app, job), job)
    errors = []
    for file in list_datum_files(pfs.customers):
        result = _bill_datum(app, worker, job, file)
        text = json.dumps(result)
        pfs.write_result(file, text)
        # Pachyderm discards a failed attempt's output, but keeps its log.
        print(text, flush=True)
        if result["error"]:
            errors.append(result["error"])
    if any(error["retry"] for error in errors):
        return RETRY
    return LEFT_FOR_NEXT_JOB if errors else 0


def _resolve_rules(app: App, job: Job) -> Rules:
    """Take the tax and fallback settings from `job`, so that the charge spec cannot omit them."""
    if job.invoicing is None:
        return app.rules
    for name, prepared in (
        ("billonce_automatic_tax", job.invoicing.taxed),
        ("billonce_fallback", job.invoicing.fallback),
    ):
        if name in app.settings.model_fields_set and getattr(app.settings, name) != prepared:
            raise BadInput(
                f"{name.upper()} differs between the two steps. Set it on the prepare step alone."
            )
    return replace(app.rules, invoicing=job.invoicing)


def _bill_datum(app: App, worker: JobWorker, job: Job, file: Path) -> dict[str, Any]:
    row = read_datum(file, job.period, build_datum_columns(app.settings.billonce_line_columns))
    if row is None:
        return {"billing_period": str(job.period), "status": "other_period", "error": None}
    record = stop = None
    if row.customer_id:
        try:
            worker.bill_customer(row.customer_id)
        except RunStoppedError as error:
            stop = error
        record = app.ledger.records.get(job.period, row.customer_id)
    stop = stop or _find_unbilled_cause(row, record)
    return {
        "id": row.customer_id,
        "billing_period": str(job.period),
        "status": record.state.value if record else "not_planned",
        **{name: getattr(record, name, None) for name in _OUTPUT_FIELDS},
        "datum_differs": _diff_datum(row, record) if record else {},
        "error": stop
        and {
            "code": stop.cause.value,
            "message": stop.reason,
            "retry": stop.cause in _TRANSIENT_CAUSES,
        },
    }


def _find_unbilled_cause(row: UsageRow, record: BillingRecord | None) -> RunStoppedError | None:
    if record is None:
        return RunStoppedError(
            Cause.UNFINISHED, row.problem or "The ledger has no record of this customer."
        )
    if record.state is State.HELD:
        return RunStoppedError(
            Cause.HOLDS, record.detail or "The record is held for a person to decide."
        )
    if record.needs_plan and record.state not in (State.PAID, State.PROCESSING, State.VOID):
        return RunStoppedError(
            Cause.UNFINISHED, "The record has changed, and waits for the next plan."
        )
    if record.reason == "left_source" and row.amount_cents:
        return RunStoppedError(
            Cause.UNFINISHED, "A later plan, from other usage, lacks this customer."
        )
    return None


def _diff_datum(row: UsageRow, record: BillingRecord) -> dict[str, object]:
    """Return the fields of `row` that differ from `record`."""
    names = ["stripe_customer_id", "amount_cents", "currency"]
    if row.currency is None:
        names.remove("currency")
    if row.line:
        # One line is only a part of the bill.
        names.remove("amount_cents")
    return {
        name: getattr(row, name) for name in names if getattr(row, name) != getattr(record, name)
    }
