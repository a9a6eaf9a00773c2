"""The spend-cap proxy: authorize a call, forward it, and record Stripe's reply."""

import hashlib
import json
import logging
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import psycopg2

from billonce.db import Database
from billonce.model.clock import Clock
from billonce.model.errors import BillonceError
from billonce.model.vault import PAUSED_CODE, PERIOD_CLOSED_CODE, SPEND_CAP_CODE
from billonce.vault import invoices, policy, replies
from billonce.vault.keys import KEY_PREFIX, hash_key
from billonce.vault.messages import Reply, Request, build_error_reply, sanitize_text
from billonce.vault.schema import QUERIES, call_with_one_retry
from billonce.vault.upstream import Upstream, UpstreamFailed

logger = logging.getLogger(__name__)

_BEARER = re.compile(rf"[Bb]earer ({KEY_PREFIX}[0-9a-f]{{64}})")
_FOREIGN = "This key is only for payments tagged with its own month and namespace."
_REFUSALS = {
    **invoices.REFUSALS,
    "unknown_invoice": (403, "vault_forbidden", _FOREIGN),
    "invalid": (401, "vault_key_invalid", "Send a key that the vault minted, as a Bearer token."),
    "expired": (401, "vault_key_expired", "This vault key has expired. Mint another."),
    "revoked": (401, "vault_key_revoked", "This vault key was revoked."),
    "foreign": (403, "vault_forbidden", _FOREIGN),
    "unknown_intent": (403, "vault_forbidden", _FOREIGN),
    "operator_only": (
        403,
        "vault_forbidden",
        "The vault does not allow this call with a billing key. It needs an operator's.",
    ),
    "other_call": (403, "vault_forbidden", "This operator key was minted for another call."),
    # A call that the policy forbids has its own message, which replaces this one.
    "forbidden": (
        403,
        "vault_forbidden",
        "This key's month is before the first period, so it can only read and cancel payments.",
    ),
    "paused": (
        403,
        PAUSED_CODE,
        "Billing is paused in the vault, so the call was not sent.",
    ),
    "period_closed": (
        403,
        PERIOD_CLOSED_CODE,
        "This key's month is closed in the vault, so the call was not sent."
        " If the ledger shows the month as open, repeat `billonce close`.",
    ),
    "already_queued": replies.APPROVAL_REQUIRED,
    "over_budget": (
        402,
        SPEND_CAP_CODE,
        "The month's budget in this currency has no room for this payment, so it was not sent."
        " Set a budget with `billonce approve`.",
    ),
}
# Verdicts that need a fetch from Stripe. A payment is unknown if the vault was restored, or the
# reply to its create was never recorded. An invoice is unread if it may still be a draft.
_LOOKUP_VERDICTS = ("unknown_intent", "unknown_invoice", "unread_invoice")


class _Admission(NamedTuple):
    verdict: str
    # The period and namespace of the vault key.
    period: str = ""
    namespace: str = ""


@dataclass(frozen=True)
class ProxyCallContext:
    """The state of one proxied call. `id` is random, as a sequence would repeat after a restore."""

    id: str
    key_hash: str
    call: policy.Call
    # The invoice's subtotal, if the proxy fetched the invoice for this call.
    subtotal: int | None = None

    @property
    def digest(self) -> str:
        """The same for two calls to a path only if Stripe would treat one as a replay."""
        key = self.call.headers.get("Idempotency-Key", self.id)
        identity = json.dumps([key, self.call.parameters], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()

    @property
    def subject(self) -> str | None:
        """The identifier under which the vault's database tracks this call."""
        if self.call.action == "operate":
            return self.call.fingerprint
        return self.digest if self.call.action == "charge" else self.call.intent_id


class Proxy:
    """Safe to share between threads. No database connection is held during a call to Stripe."""

    def __init__(self, database: Database, upstream: Upstream, clock: Clock) -> None:
        self._database = database
        self._upstream = upstream
        self._clock = clock

    def handle(self, request: Request) -> Reply:
        if not (key := extract_vault_key(request.headers)):
            return build_invalid_key_reply()
        headers = {name.lower(): value for name, value in request.headers.items()}
        refusals = _REFUSALS
        try:
            call = policy.validate_request(request, headers)
        except policy.Forbidden as error:
            # It still goes to the database, to have its key checked and to be logged.
            call = policy.Call("refuse", request.method, request.path)
            refusals = _REFUSALS | {"forbidden": (error.status, "vault_forbidden", str(error))}
        context = ProxyCallContext(str(uuid.uuid4()), hash_key(key), call)

        try:
            admission = self._authorize_call(context)
            for lookup_verdict in _LOOKUP_VERDICTS:
                if admission.verdict != lookup_verdict:
                    continue
                lookup = self._send_upstream(call.as_lookup())
                if lookup.status != 200:
                    return self._record_reply(context, admission, lookup)
                if lookup_verdict == "unread_invoice":
                    context = replace(context, subtotal=replies.parse_invoice_subtotal(lookup))
                admission = self._authorize_call(
                    context, replies.extract_payments(lookup, admission.namespace)
                )
        except replies.Unreadable:
            return build_error_reply(502, "stripe_unreachable", "Stripe's reply could not be read.")
        except (BillonceError, psycopg2.Error) as error:
            return build_unavailable_reply(error)
        if admission.verdict != "allowed":
            return build_error_reply(*refusals[admission.verdict])
        return self._record_reply(context, admission, self._send_upstream(call.as_request()))

    def _authorize_call(
        self, context: ProxyCallContext, observed: Sequence[replies.ObservedPayment] = ()
    ) -> _Admission:
        call = context.call
        is_charge = call.action == "charge"
        row = self._run_query(
            QUERIES.authorize_invoice_call
            if call.action in invoices.WRITES
            else QUERIES.authorize_call,
            call_id=context.id,
            now=self._clock(),
            key_hash=context.key_hash,
            method=sanitize_text(call.method),
            path=sanitize_text(call.path),
            action=call.action,
            tagged_period=call.tags and call.tags.period,
            tagged_namespace=call.tags and call.tags.namespace,
            subject=context.subject,
            currency=call.parameters["currency"].lower() if is_charge else None,
            amount_cents=int(call.parameters["amount"]) if is_charge else None,
            invoice_id=call.invoice_id,
            digest=context.digest,
            subtotal=context.subtotal,
            sightings=json.dumps(observed),
        )
        return _Admission(*row) if row else _Admission("invalid")

    def _send_upstream(self, request: Request) -> Reply:
        try:
            return self._upstream.send(request)
        except (UpstreamFailed, OSError) as error:
            logger.warning("No reply from Stripe to %s: %s", sanitize_text(request.path), error)
            return build_error_reply(
                502, "stripe_unreachable", "No reply came from Stripe. The outcome is unknown."
            )

    def _record_reply(
        self, context: ProxyCallContext, admission: _Admission, reply: Reply
    ) -> Reply:
        caller_reply = replies.sanitize_reply(reply)
        payments = None
        try:
            if replies.is_queued_for_approval(reply):
                self._run_query(QUERIES.mark_call_queued, call_id=context.id)
            if outcome := replies.parse_invoice_outcome(context.call, reply):
                self._run_query(
                    QUERIES.record_invoice_outcome,
                    call_id=context.id,
                    now=self._clock(),
                    invoice_id=context.call.invoice_id,
                    outcome=outcome,
                )
            if context.call.action == "charge":
                result = replies.parse_charge_result(reply, admission.period, admission.namespace)
                payments = [result.payment] if result.payment else []
            else:
                result, payments = (
                    replies.ChargeResult(),
                    replies.extract_payments(reply, admission.namespace),
                )
            self._run_query(
                QUERIES.finish_call,
                call_id=context.id,
                status=reply.status,
                request_id=caller_reply.headers.get("Request-Id"),
                sightings=json.dumps(payments),
                period=admission.period,
                digest=result.outcome and context.digest,
                outcome=result.outcome,
                charged_at=result.charged_at,
            )
        except (BillonceError, psycopg2.Error, replies.Unreadable) as error:
            # Return Stripe's reply anyway: any amount that the call spent is already reserved.
            logger.error("The vault could not book call %s: %s", context.id, _describe_error(error))
            if context.call.action == "list" and payments != []:
                # After a restore, list replies re-create the lost payment rows. A catch-up that
                # received this page would never request it again.
                return build_error_reply(502, "vault_booking_failed", "Ask for this page again.")
        return caller_reply

    def _run_query(self, query: Any, **parameters: object) -> Any:
        return call_with_one_retry(lambda: self._database.run(query, **parameters))


def extract_vault_key(headers: Mapping[str, str]) -> str | None:
    """The Bearer token, if it has the form of a vault key. This needs no database."""
    lowercase_headers = {name.lower(): value for name, value in headers.items()}
    bearer = _BEARER.fullmatch(lowercase_headers.get("authorization", ""))
    return bearer[1] if bearer else None


def build_invalid_key_reply() -> Reply:
    return build_error_reply(*_REFUSALS["invalid"])


def build_unavailable_reply(error: Exception) -> Reply:
    logger.error("The vault could not admit a call: %s", _describe_error(error))
    return build_error_reply(
        503, "vault_unavailable", "The vault's database failed, so the call was not sent."
    )


def _describe_error(error: Exception) -> str:
    """The driver's full message can quote the statement, with a key's hash in it."""
    if isinstance(error, psycopg2.Error):
        return f"{type(error).__name__}: {error.diag.message_primary}"
    return f"{type(error).__name__}: {error}"
