"""The prepare step: a run without collection. It mints the workers' key only on success."""

import json
import time
from dataclasses import replace
from datetime import timedelta

from billonce.admin.approve import approve
from billonce.billing.billable import require_billable
from billonce.billing.context import Billing, RunOptions, compute_key_lifetime
from billonce.billing.job import Job
from billonce.billing.run import run
from billonce.model.period import Period
from billonce.model.result import Cause, RunResult
from billonce.services.usage.datums import build_datum_columns, build_datum_source, list_datum_files
from billonce.settings import require_setting
from billonce.wiring.app import App
from billonce_cli.pachyderm.files import Pfs
from billonce_cli.pachyderm.manifest import Manifest, read_manifest

# Possible causes when a run with no customers to collect from passes every check.
_SUCCESS_CAUSES = (None, Cause.UNFINISHED, Cause.UNKNOWN_OUTCOMES, Cause.HOLDS)
_RETRYABLE_CAUSES = (Cause.BUSY, Cause.BREAKER_PENDING)
_POLL_SECONDS = 1
# Worker startup plus Stripe calls: three for a charge, five for an invoice.
_SECONDS_PER_DATUM = 4
# Within Stripe's idempotency key retention, which protects against an undetected restore.
_MAX_JOB_DURATION = timedelta(hours=23)
_APPROVAL_REASON = "The manifest's expected total"
_MISSING_EXPORT_TIME_MESSAGE = (
    "An incident blocked this month, and the manifest does not say that the usage was exported"
    " after it was resolved. Export it again, with `exported_at` in the manifest."
)


def run_prepare_step(
    app: App, pfs: Pfs, *, workers: int, allow_live: bool, wait_seconds: float
) -> int:
    manifest = read_manifest(pfs.manifest)
    period, ledger = manifest.billing_period, app.ledger
    # A manifest is its own approval, so only `first_period` stops an old one from billing.
    require_setting(
        app.rules.first_period, "BILLONCE_FIRST_PERIOD", "the first month that may be billed"
    )
    require_billable(ledger, app.rules, period)
    files = list_datum_files(pfs.customers)
    columns = build_datum_columns(
        app.settings.billonce_line_columns, app.settings.billonce_terms_column
    )
    manifest.validate_usage(files, columns)
    usage = build_datum_source(pfs.customers, files, manifest.exported_at, columns)
    billing = replace(app.billing, usage=usage)
    _approve_once(app, manifest)

    incarnation = ledger.jobs.get_database_incarnation()
    result = _plan_with_retry(billing, period, allow_live, wait_seconds)
    if result.cause is Cause.STALE_EXPORT and manifest.exported_at is None:
        result = replace(result, reason=_MISSING_EXPORT_TIME_MESSAGE)
    print(json.dumps(result.as_dict()), flush=True)
    if result.cause not in _SUCCESS_CAUSES:
        return 3

    seconds = len(files) * max(1 / app.rules.rate, _SECONDS_PER_DATUM / max(workers, 1))
    key = billing.vault.mint(
        period,
        namespace=ledger.periods.require(period).namespace,
        label=ledger.actor,
        lifetime=min(compute_key_lifetime(seconds), _MAX_JOB_DURATION),
    )
    job_id = ledger.jobs.create_job(period, incarnation)
    invoicing = app.rules.invoicing
    pfs.write_job(
        Job(job_id, period, key.secret, key.expires_at, key.budgets, allow_live, invoicing)
    )
    return 0


def _approve_once(app: App, manifest: Manifest) -> None:
    """Approve only changed totals, so that a rerun keeps an operator's later approval."""
    period = manifest.billing_period
    approved = app.ledger.jobs.get_manifest_totals(period)
    # A currency removed from the manifest has an expected total of 0.
    expected = dict.fromkeys(approved, 0) | manifest.expected_total_cents
    if changed := {name: cents for name, cents in expected.items() if approved.get(name) != cents}:
        approve(app, period=period, expected_totals=changed, reason=_APPROVAL_REASON)
        app.ledger.jobs.save_manifest_totals(period, changed)


def _plan_with_retry(
    billing: Billing, period: Period, allow_live: bool, wait_seconds: float
) -> RunResult:
    deadline = time.monotonic() + wait_seconds
    while True:
        result = run(billing, period, RunOptions(allow_live=allow_live, customer_ids=[]))
        if result.cause not in _RETRYABLE_CAUSES or time.monotonic() >= deadline:
            return result
        time.sleep(_POLL_SECONDS)
