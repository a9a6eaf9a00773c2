"""A list that is read as ranges, side by side, gives what a plain read gives."""

import json
import random
import threading
from collections import Counter
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import pytest

from billonce.admin.commands import execute
from billonce.model.errors import NeedsMoreTime
from billonce.model.result import Cause
from billonce.services.stripe import gateway
from billonce.services.stripe.lists import MAX_READERS, Page, Range, RangeSplitter, read_ranges
from billonce_sandbox.stripe.listing import Collection
from tests.explain.seed_data import add_tagged_charge

MONTH = 30 * 86_400


class FakeStripeAccount:
    def __init__(self, times, page_size=5):
        self._objects = Collection("charge")
        self._page_size = page_size
        for number, created in enumerate(sorted(times)):
            self._objects.add(SimpleNamespace(id=f"ch_{number}", created=created))
        self.threads = []

    def fetch(self, page_range):
        self.threads.append(threading.current_thread())
        created = {"gte": page_range.since} | (
            {} if page_range.until is None else {"lte": page_range.until}
        )
        asked = {"created": created, "starting_after": page_range.after, "limit": self._page_size}
        return Page(*self._objects.get_page(asked))

    def count_ids_since(self, since):
        return Counter(each.id for each in self._objects if each.created >= since)


def generate_clustered_timestamps(chance):
    """From one crowded second to a trickle over weeks."""
    times = []
    for _ in range(chance.randint(0, 5)):
        start, width = chance.randrange(MONTH), chance.choice([1, 2, 10, 100, 10_000, MONTH])
        times += [start + chance.randrange(width) for _ in range(chance.choice([1, 30, 400]))]
    return times


def count_ids(items):
    return Counter(item.id for item in items)


def test_pages_in_any_order_give_each_object_once_for_few_extra_requests():
    widest = 0
    for seed in range(300):
        chance = random.Random(seed)
        account = FakeStripeAccount(times := generate_clustered_timestamps(chance))
        since, readers = chance.choice([0, *times[:1]]), chance.randint(1, MAX_READERS)
        splitter, seen = RangeSplitter([Range(since)], readers), Counter()
        while splitter.unread:
            assert len(splitter.unread) <= readers, seed
            widest = max(widest, len(splitter.unread))
            page = account.fetch(page_range := chance.choice(splitter.unread))
            splitter.record_page(page_range, page)
            seen.update(count_ids(page.items))
        assert seen == account.count_ids_since(since), seed
        plain = max(1, -(-seen.total() // 5))
        assert len(account.threads) <= (plain if plain <= 8 else 1.6 * plain - 3), seed
    assert widest == MAX_READERS


@pytest.mark.parametrize("seed", range(20))
def test_a_reading_goes_on_from_its_stored_ranges_with_any_number_of_workers(seed):
    chance = random.Random(seed)
    account, unread, seen = (
        FakeStripeAccount(generate_clustered_timestamps(chance)),
        [Range(0)],
        Counter(),
    )
    while unread:
        pages = read_ranges(account.fetch, unread, chance.choice([1, 3, 64]))
        for items, left in islice(pages, chance.randint(1, 40)):
            seen.update(count_ids(items))
            unread = [Range(*each) for each in json.loads(json.dumps(left))]
        pages.close()
    assert seen == account.count_ids_since(0)


@pytest.mark.parametrize(("objects", "workers"), [(500, 1), (40, 64)])
def test_one_worker_or_a_short_list_is_read_plainly_in_the_calling_thread(objects, workers):
    account = FakeStripeAccount(range(objects))
    list(read_ranges(account.fetch, [Range(0)], workers))
    assert account.threads == [threading.current_thread()] * (objects // 5)


def test_no_more_pages_wait_for_the_caller_than_there_are_readers():
    account = FakeStripeAccount(range(2_000))
    for taken, _ in enumerate(read_ranges(account.fetch, [Range(0)], 64)):
        assert len(account.threads) <= taken + MAX_READERS
    assert len(set(account.threads)) > 1


def test_a_page_that_fails_ends_the_reading():
    account = FakeStripeAccount(range(2_000))

    def fetch_or_fail(page_range):
        if page_range.until is not None:
            raise ConnectionError
        return account.fetch(page_range)

    with pytest.raises(ConnectionError):
        list(read_ranges(fetch_or_fail, [Range(0)], 8))


@pytest.fixture
def paid_at_stripe_alone(environment, monkeypatch):
    """Thirty pages of payments that the ledger lacks, three to a second."""
    monkeypatch.setattr(gateway, "_PAGE_SIZE", 2)
    owed = environment.add_approved_usage(60)
    for number, (customer, cents) in enumerate(owed.items()):
        environment.clock.advance(seconds=200 * (number % 3 == 0))
        add_tagged_charge(environment, customer, cents)
    return owed


def get_catch_up_cursor(environment):
    return environment.execute_sql("SELECT catch_up -> 'charges' FROM billonce.periods")[0][0]


def run_until_interrupted(environment, after_pages):
    interrupt = threading.Event()
    environment.stripe.after_request = lambda _: (
        len(environment.list_requests("charge.list")) >= after_pages and interrupt.set()
    )
    assert environment.run_billing(interrupt=interrupt).cause is Cause.INTERRUPTED
    environment.stripe.after_request = None


def test_a_catch_up_that_stops_with_several_ranges_unread_charges_nobody_again(
    environment, paid_at_stripe_alone
):
    run_until_interrupted(environment, after_pages=16)
    assert len(get_catch_up_cursor(environment)["unread"]) > 1
    assert environment.run_billing().totals.counts == {"paid": 60}
    assert environment.get_paid_amounts() == paid_at_stripe_alone
    assert environment.list_requests("intent.confirm") == []


def test_a_catch_up_goes_on_from_an_earlier_versions_cursor(environment, paid_at_stripe_alone):
    run_until_interrupted(environment, after_pages=3)
    stored = get_catch_up_cursor(environment)
    [(_, _, stored["after"])] = stored.pop("unread")
    environment.execute_sql(
        "UPDATE billonce.periods SET catch_up = catch_up || %s", json.dumps({"charges": stored})
    )
    environment.env["BILLONCE_WORKERS"] = "1"
    assert environment.run_billing().totals.counts == {"paid": 60}
    assert environment.get_paid_amounts() == paid_at_stripe_alone
    # Each page once, and then the last five minutes again.
    assert len(environment.list_requests("charge.list")) == 30 + 3


def test_a_close_whose_catch_up_outlasts_an_invocation_is_repeated(
    environment, paid_at_stripe_alone
):
    run_until_interrupted(environment, after_pages=1)

    def close():
        deadline = len(environment.list_requests("charge.list")) + 12
        with environment.open_app() as app:
            app.billing = replace(
                app.billing,
                seconds_left=lambda: (
                    60 * (deadline - len(environment.list_requests("charge.list")))
                ),
            )
            execute(app, "close", {"period": "2026-11", "reason": "Done.", "write_off": True})

    environment.env["BILLONCE_WORKERS"] = "1"
    for _ in range(2):
        with pytest.raises(NeedsMoreTime):
            close()
    close()
    assert environment.execute_sql("SELECT DISTINCT state FROM billonce.billing_records") == [
        ("paid",)
    ]
