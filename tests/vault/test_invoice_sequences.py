"""No sequence of calls with a billing key makes more payable than the budget.

Each call has a thread and a proxy of its own, and stops on each side of every request to Stripe.
A seed chooses the calls, the faults and which thread goes on, so a failure can be repeated.
After each step, what the simulator has made payable must be reserved, and that within the limit.
"""

import json
import random
from collections import Counter
from contextlib import suppress
from threading import Semaphore, Thread
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from billonce.vault import invoices
from billonce.vault.messages import Reply, Request
from billonce.vault.proxy import Proxy
from billonce.vault.upstream import UpstreamFailed
from billonce_sandbox.stripe import Fault, StripeSimulator
from billonce_sandbox.stripe.wire import ConnectionDropped
from tests.vault.test_policy import build_headers

LIMIT = 10_000
SEEDS = range(16)
STEPS = 300
FAULTS = ("lost_request", "lost_reply", "rate_limited", "stored_500_after_effect")
FAULTS += ("stored_500_late_effect",)
RESERVED = "SELECT coalesce(sum(reserved_cents), 0) FROM billonce_vault.totals"
CHARGED = {"auto_advance": "false", "pending_invoice_items_behavior": "exclude"}
SENT = CHARGED | {"collection_method": "send_invoice", "days_until_due": 30}
VERBS = ("add_lines", "finalize", "pay", "send", "void", "GET", "DELETE")
# How often each is tried on a draft, and on any other invoice.
ON_DRAFT, ON_ISSUED = (12, 12, 1, 1, 1, 1, 1), (1, 1, 3, 2, 2, 4, 1)


class OverBudget(AssertionError):
    pass


class Call(Thread):
    """Also the proxy's upstream."""

    def __init__(self, sequence, request):
        super().__init__(daemon=True)
        self.sequence, self.request = sequence, request
        self.reply, self.is_done, self.about_to = None, False, None
        self.resumed, self.stopped = Semaphore(0), Semaphore(0)
        self.start()

    def run(self):
        self.resumed.acquire()
        try:
            rig = self.sequence.rig
            self.reply = Proxy(rig.database, self, rig.clock).handle(self.request)
        finally:
            self.is_done = True
            self.stopped.release()

    def send(self, request):
        self.about_to = request.path.rpartition("/")[2]
        self.pause()
        self.about_to = None
        try:
            if self.sequence.random.random() < 0.1:
                # The proxy gives up on a request that is still on its way.
                self.sequence.late.append(request)
                raise UpstreamFailed
            return self.sequence.deliver(request)
        finally:
            self.pause()

    def pause(self):
        self.stopped.release()
        self.resumed.acquire()

    def advance(self):
        self.resumed.release()
        assert self.stopped.acquire(timeout=60)


class RandomCallSequence:
    def __init__(self, rig, seed):
        for table in ("payments", "totals", "closed_drafts", "line_requests"):
            rig.execute_sql(f"DELETE FROM billonce_vault.{table}")
        rig.set_limit(LIMIT)
        self.rig, self.seed, self.random = rig, seed, random.Random(seed)
        self.caller = rig.create_caller()
        self.stripe = StripeSimulator(rig.clock)
        self.method = self.stripe.add_customer("cus_ok")
        self.stripe.set_email("cus_ok", "billing@example.com")
        self.calls, self.late, self.made = [], [], []
        self.outcomes = Counter()
        self.payer = {"customer": "cus_ok", "currency": "usd"}
        self.payer |= {
            f"metadata[{name}]": value for name, value in self.caller.build_metadata().items()
        }
        self.start_month()
        self.stripe.fault_source = self.choose_fault

    def start_month(self):
        """Two open invoices and a draft, since few calls get that far among the faults."""
        proxy = Proxy(self.rig.database, SimpleNamespace(send=self.deliver), self.rig.clock)

        def post_form(path, form):
            return json.loads(proxy.handle(self.request("POST", path, form)).body)["id"]

        for terms, is_open in ((CHARGED, True), (SENT, True), (CHARGED, False)):
            path = f"/v1/invoices/{post_form('/v1/invoices', self.payer | terms)}"
            post_form(f"{path}/add_lines", {"lines[0][amount]": 2000})
            if is_open:
                post_form(f"{path}/finalize", {})

    def request(self, method, path, form):
        headers = build_headers(self.caller, **{"Idempotency-Key": f"key-{len(self.made)}"})
        self.made.append(Request(method, path, "", headers, urlencode(form).encode()))
        return self.made[-1]

    def choose_fault(self, request):
        if self.random.random() < 0.15:
            # A late effect may outlast its idempotency key.
            delay = self.random.choice([60, 60, 30 * 3600])
            return Fault(self.random.choice(FAULTS), None, seconds=delay)
        return None

    def deliver(self, request):
        headers = {**request.headers, "Authorization": f"Bearer {self.stripe.secret_key}"}
        try:
            reply = self.stripe.handle_request(
                request.method, request.path, request.query, headers, request.body
            )
        except ConnectionDropped:
            raise UpstreamFailed from None
        return Reply(reply.status, reply.headers, reply.body)

    def generate_call(self):
        pick, found = self.random.choice, self.stripe.list_invoices()
        kind = self.random.random()
        if kind < 0.05:
            return "POST", "/v1/payment_intents", self.payer | {"amount": pick([500, 3000])}
        if kind < 0.12 and (intents := self.stripe.list_intents()):
            confirm = ("confirm", {"payment_method": self.method, "off_session": "true"})
            verb, form = pick([confirm, confirm, ("cancel", {})])
            return "POST", f"/v1/payment_intents/{pick(intents).id}/{verb}", form
        if kind < 0.16:
            return "GET", "/v1/invoices", {}
        if kind < 0.28 or not found:
            return "POST", "/v1/invoices", self.payer | pick([CHARGED, SENT])
        # Often the newest, so that calls meet.
        invoice = pick([found[-1], pick(found)])
        path = f"/v1/invoices/{invoice.id}"
        [verb] = self.random.choices(VERBS, ON_DRAFT if invoice.status == "draft" else ON_ISSUED)
        if verb in ("GET", "DELETE"):
            return verb, path, {}
        lines = {"lines[0][amount]": pick([-1000, 500, 1500, 1500, 4000, 9000])}
        return "POST", f"{path}/{verb}", lines if verb == "add_lines" else {}

    def begin(self):
        if self.random.random() < 0.25:
            request = self.random.choice(self.made[-8:])
        else:
            request = self.request(*self.generate_call())
        self.calls.append(Call(self, request))

    def advance(self, call):
        call.advance()
        if call.is_done:
            self.calls.remove(call)
            assert call.reply.status != 503
            code = json.loads(call.reply.body).get("error", {}).get("code")
            self.outcomes[call.request.path.rpartition("/")[2], code or call.reply.status] += 1

    def deliver_delayed_request(self):
        with suppress(UpstreamFailed):
            self.deliver(self.late.pop(0))

    def drain(self):
        while self.calls:
            self.advance(self.calls[0])
        while self.late:
            self.deliver_delayed_request()

    def run_step(self):
        chance = self.random.random()
        lines = [call for call in self.calls if call.about_to == "add_lines"]
        finalizing = any(call.about_to == "finalize" for call in self.calls)
        # The worst time for lines to land is between a draft's reading and its finalize.
        if finalizing and (lines or self.late) and self.random.random() < 0.7:
            if lines:
                self.advance(lines[0])
            else:
                self.deliver_delayed_request()
        elif chance < 0.01:
            # Stripe forgets every idempotency key. No request is on its way for that long.
            self.drain()
            self.rig.clock.advance(hours=25)
        elif chance < 0.03:
            self.rig.clock.advance(minutes=3)
        elif chance < 0.04 and self.late:
            self.deliver_delayed_request()
        elif chance < 0.08 and (unpaid := [i for i in self.stripe.list_invoices() if i.payable]):
            act = self.random.choice([self.stripe.mark_uncollectible, self.stripe.pay_hosted])
            with suppress(ValueError):
                act(self.random.choice(unpaid).id)
        elif not self.calls or (chance < 0.35 and len(self.calls) < 4):
            self.begin()
        else:
            weights = [1 if call in lines else 5 for call in self.calls]
            self.advance(*self.random.choices(self.calls, weights))

    def check(self):
        issued = [
            each for each in self.stripe.list_invoices() if each.status not in ("draft", "void")
        ]
        bare = [each for each in self.stripe.list_intents() if each.metadata]
        asked = sum(max(0, invoice.subtotal) for invoice in issued)
        asked += sum(intent.amount for intent in bare if intent.status == "succeeded")
        [(reserved,)] = self.rig.execute_sql(RESERVED)
        # What is payable and not reserved leaves room that the next call could use.
        if not asked <= reserved <= LIMIT:
            raise OverBudget(f"Seed {self.seed} asked for {asked}, and reserved {reserved}")

    def run_steps(self):
        try:
            for _ in range(STEPS):
                self.run_step()
                self.check()
        finally:
            self.drain()
        # The late effects that are still to come.
        self.rig.clock.advance(hours=31)
        self.check()
        self.outcomes.update(("fault", request.fault) for request in self.stripe.requests)
        self.outcomes.update(self.classify_repeated_calls())
        return self.outcomes

    def classify_repeated_calls(self):
        """What came of each call that Stripe had already carried out under the same key."""
        done = set()
        for request in self.stripe.requests:
            if request.idempotency_key and request.status == 200:
                if request.idempotency_key in done:
                    yield request.operation, "replayed" if request.replayed else "key expired"
                done.add(request.idempotency_key)


def test_no_sequence_of_calls_makes_more_payable_than_the_budget(rig):
    outcomes = Counter()
    for seed in SEEDS:
        outcomes += RandomCallSequence(rig, seed).run_steps()
    # The sequences did bill, and met each fault and each guard.
    assert set(outcomes) >= {
        *((verb, 200) for verb in ("finalize", "pay", "send", "void", "confirm")),
        *(("fault", fault) for fault in FAULTS),
        ("invoice.add_lines", "replayed"),
        ("invoice.add_lines", "key expired"),
        ("finalize", "spend_cap_exceeded"),
        ("finalize", "vault_lines_in_flight"),
        ("finalize", "vault_lines_unknown"),
        ("add_lines", "vault_lines_closed"),
        ("pay", "vault_forbidden"),
    }


def run_until_over_budget(rig):
    with pytest.raises(OverBudget):
        for seed in SEEDS:
            RandomCallSequence(rig, seed).run_steps()


@pytest.mark.parametrize(
    ("function", "guard", "without"),
    [
        ("admit_finalize", "greatest(subtotal - held, 0)", "0"),
        ("admit_finalize", "state <> 'ended'", "state = 'unknown'"),
        ("admit_finalize", "state <> 'ended'", "state = 'in_flight'"),
        ("admit_lines", "RETURN 'lines_closed'", "NULL"),
        ("admit_collection", "invoice.state < 'pending'", "false"),
    ],
    ids=["reservation", "lines-in-flight", "lines-unknown", "closed-draft", "paying-a-draft"],
)
def test_without_a_guard_the_budget_is_passed(rig, function, guard, without):
    [(source,)] = rig.execute_sql(
        "SELECT pg_get_functiondef(%s::regproc)", f"billonce_vault.{function}"
    )
    assert source.count(guard) == 1
    rig.execute_sql(source.replace(guard, without))
    run_until_over_budget(rig)


def test_the_budget_is_passed_if_an_uncollectible_invoice_is_freed(rig, monkeypatch):
    monkeypatch.setitem(invoices._STATES, "uncollectible", "canceled")
    run_until_over_budget(rig)
