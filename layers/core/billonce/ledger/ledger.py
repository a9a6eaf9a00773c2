"""Facade over the ledger's repositories, bound to one actor."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from pydantic import SecretStr

from billonce.db import Database
from billonce.ledger.adjustments import Adjustments
from billonce.ledger.comparison import Comparison
from billonce.ledger.controls import Controls
from billonce.ledger.customer_history import CustomerHistory
from billonce.ledger.customers import Customers
from billonce.ledger.earlier_charges import EarlierCharges
from billonce.ledger.follow_ups import FollowUps
from billonce.ledger.identity import Identity
from billonce.ledger.jobs import Jobs
from billonce.ledger.lines import Lines
from billonce.ledger.lock import HeldLock, try_lock
from billonce.ledger.notices import Notices
from billonce.ledger.periods import Periods
from billonce.ledger.plan_preview import PlanPreview
from billonce.ledger.planning import Planning
from billonce.ledger.polls import Polls
from billonce.ledger.receivables import Receivables
from billonce.ledger.reconciliations import Reconciliations
from billonce.ledger.records import Records
from billonce.ledger.reporting import Reporting
from billonce.ledger.requests import Requests
from billonce.ledger.reversals import Reversals
from billonce.ledger.review_items import ReviewItems
from billonce.model.clock import Clock
from billonce.model.period import Period
from billonce.model.record import Bill


class Ledger:
    def __init__(self, database: Database, url: SecretStr, clock: Clock, actor: str) -> None:
        self.database = database
        self.clock = clock
        self.actor = actor
        self._url = url
        self.adjustments = Adjustments(database, clock, actor)
        self.attention = ReviewItems(database, clock, actor)
        self.controls = Controls(database, clock, actor)
        self.customers = Customers(database, clock, actor)
        self.earlier_charges = EarlierCharges(database, clock, actor)
        self.outlook = PlanPreview(database, clock, actor)
        self.follow_ups = FollowUps(database, clock, actor)
        self.polls = Polls(database, clock, actor)
        self.receivables = Receivables(database, clock, actor)
        self.reversals = Reversals(database, clock, actor)
        self.identity = Identity(database, clock, actor)
        self.jobs = Jobs(database, clock, actor)
        self.lines = Lines(database, clock, actor)
        self.notices = Notices(database, clock, actor)
        self.periods = Periods(database, clock, actor)
        self.planning = Planning(database, clock, actor)
        self.reconciliations = Reconciliations(database, clock, actor)
        self.records = Records(database, clock, actor)
        self.reporting = Reporting(database, clock, actor)
        self.requests = Requests(database, clock, actor)
        self.stories = CustomerHistory(database, clock, actor)

    @contextmanager
    def open_comparison(self) -> Iterator[Comparison]:
        with Database(self._url) as database:
            yield Comparison(database, self.clock, self.actor)

    def try_lock(
        self, period: Period, customer_id: str | None = None
    ) -> AbstractContextManager[HeldLock | None]:
        """Lock a period, or only one of its customers."""
        return try_lock(self._url, f"{period}:{customer_id}" if customer_id else str(period))

    def try_payment_lock(self, bill: Bill) -> AbstractContextManager[HeldLock | None]:
        """Held from reading a bill's refunds and disputes until they are recorded."""
        return self.try_task_lock(bill.period, f"payment of {bill.customer_id}")

    def try_poll_lock(self) -> AbstractContextManager[HeldLock | None]:
        return try_lock(self._url, "poll")

    def try_follow_up_lock(self) -> AbstractContextManager[HeldLock | None]:
        return try_lock(self._url, "follow-ups")

    def try_task_lock(self, period: Period, task: str) -> AbstractContextManager[HeldLock | None]:
        """Exclude concurrent runs of `task` for `period`. Independent of the period lock."""
        return try_lock(self._url, f"{task}:{period}")
