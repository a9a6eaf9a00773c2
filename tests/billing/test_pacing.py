"""Pacing against the simulator's limiters, in a time that passes only when the pacer sleeps."""

import random

import pytest

from billonce.model.result import Cause
from billonce.services.stripe.pacer import Pacer
from billonce.services.stripe.rate_limit_queues import ACCOUNT_RATE, ENDPOINT_RATE, RateLimitQueues
from billonce_sandbox.stripe import Fault, RateLimiter, SlidingWindow

LIMITERS = [RateLimiter, SlidingWindow]


class Sender:
    """One thread, whose requests take up to 10 ms to reach a limiter."""

    def __init__(self, rate, limiter):
        self.now = 0.0
        self.pacer = Pacer(rate, clock=lambda: self.now, sleep=self._sleep)
        self._limiter = limiter()
        self._random = random.Random(0)

    def _sleep(self, seconds):
        self.now += seconds

    def send_for(self, seconds, limit, reason=ENDPOINT_RATE, endpoints=("a",)):
        """Returns the requests a second that were allowed, and the share that was refused."""
        end, allowed, refused = self.now + seconds, 0, 0
        while self.now < end:
            self.pacer.wait()
            for endpoint in endpoints:
                while not self._send(endpoint, limit, reason):
                    refused += 1
                allowed += 1
        return allowed / seconds, refused / (allowed + refused)

    def _send(self, endpoint, limit, reason):
        turn = self.pacer.limits.acquire_permit(endpoint)
        self.now += self._random.uniform(0, 0.01)
        is_allowed = self._limiter.try_acquire("", limit, self.now)
        if not is_allowed:
            assert self.pacer.limits.record_rejection(turn, reason)
        return is_allowed


@pytest.mark.parametrize("limiter", LIMITERS)
@pytest.mark.parametrize("rate", [25, 100])
def test_an_endpoints_limit_is_found_and_kept_to(limiter, rate):
    sender = Sender(rate, limiter)
    sender.send_for(5, limit=25)
    allowed, refused = sender.send_for(100, limit=25)
    assert allowed > 0.97 * 25
    assert refused < 0.02


@pytest.mark.parametrize("limiter", LIMITERS)
def test_the_accounts_limit_is_shared_by_every_endpoint(limiter):
    sender = Sender(20, limiter)
    sender.send_for(5, 25, ACCOUNT_RATE, "abc")
    allowed, refused = sender.send_for(100, 25, ACCOUNT_RATE, "abc")
    assert allowed > 0.95 * 25
    assert refused < 0.02


def test_the_set_rate_comes_back_once_the_limit_is_gone_and_is_never_passed():
    sender = Sender(25, SlidingWindow)
    sender.send_for(10, limit=5)
    assert sender.send_for(10, limit=5)[0] == pytest.approx(5, abs=0.3)
    sender.send_for(35, limit=None)
    assert sender.send_for(20, limit=None) == (pytest.approx(25, abs=0.3), 0)


@pytest.mark.parametrize("late_seconds", [1, 3, 20])
def test_a_refusal_that_comes_back_late_is_judged_by_when_it_was_sent(late_seconds):
    sender = Sender(25, RateLimiter)
    sender.send_for(5, limit=None)
    turn = sender.pacer.limits.acquire_permit("a")
    sender.send_for(late_seconds, limit=None)
    sender.pacer.limits.record_rejection(turn, ENDPOINT_RATE)
    assert sender.send_for(10, limit=None)[0] > 0.97 * 25


def test_one_endpoints_refusal_delays_no_other():
    limits = Sender(25, RateLimiter).pacer.limits
    limits.record_rejection(limits.acquire_permit("a"), ENDPOINT_RATE)
    assert not any(limits.acquire_permit("b").has_waited for _ in range(50))
    assert limits.acquire_permit("a").has_waited


@pytest.mark.parametrize("reason", [None, "endpoint-concurrency"])
def test_a_429_with_another_cause_teaches_no_limit(reason):
    limits = Sender(25, RateLimiter).pacer.limits
    assert not limits.record_rejection(limits.acquire_permit("a"), reason)
    assert not limits.acquire_permit("a").has_waited


def test_a_refusal_costs_no_sleep_at_a_rate_that_is_no_limit():
    sender = Sender(1_000_000, RateLimiter)
    limits = sender.pacer.limits
    limits.record_rejection(limits.acquire_permit("a"), ENDPOINT_RATE)
    limits.acquire_permit("a")
    assert sender.now == 0


def test_a_run_pays_everyone_once_under_a_sliding_window(environment):
    owed = environment.add_approved_usage(30)
    environment.stripe.limiter, environment.stripe.rate_limit = SlidingWindow(), 20
    environment.env["BILLONCE_RATE"] = "80"
    environment.stripe.inject_fault(Fault("rate_limited"))
    assert environment.run_billing().status == "complete"
    assert environment.get_paid_amounts() == owed


def test_a_confirm_that_waited_for_its_turn_is_not_sent_after_a_pause(environment, monkeypatch):
    environment.add_approved_usage({"a": 4900})
    acquire_permit = RateLimitQueues.acquire_permit

    def pause_during_rate_limit_wait(limits, endpoint):
        if not endpoint.endswith("confirm"):
            return acquire_permit(limits, endpoint)
        environment.run_command("pause", reason="The prices look wrong.")
        return acquire_permit(limits, endpoint)._replace(has_waited=True)

    with monkeypatch.context() as patched:
        patched.setattr(RateLimitQueues, "acquire_permit", pause_during_rate_limit_wait)
        assert environment.run_billing().cause is Cause.PAUSED
    assert environment.list_requests("intent.confirm") == []
    assert environment.read_record("a").state == "prepared"
    environment.run_command("resume", reason="They were right.")
    environment.run_sweep()
    assert environment.get_paid_amounts() == {"a": 4900}
