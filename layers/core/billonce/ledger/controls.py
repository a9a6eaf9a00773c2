"""The pause, alerts and waivers that control billing, and the audit log of operator commands."""

from dataclasses import dataclass
from datetime import datetime

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries
from billonce.model.alerts import Alert
from billonce.model.period import Period
from billonce.model.record import Bill

_sql = load_ledger_queries("controls")


@dataclass(frozen=True)
class Pause:
    paused_at: datetime
    paused_by: str
    reason: str


class Controls(Repository):
    def audit(
        self,
        within: Connection | None,
        action: str,
        detail: str | None,
        *,
        period: Period | None = None,
        customer_id: str | None = None,
        amount_cents: int | None = None,
        currency: str | None = None,
    ) -> None:
        self._run_query(
            _sql.insert_audit_event,
            within,
            action=action,
            detail=detail,
            period=period,
            customer_id=customer_id,
            amount_cents=amount_cents,
            currency=currency,
        )

    def audit_bill(
        self, within: Connection | None, action: str, detail: str, bill: Bill, cents: int | None
    ) -> None:
        self.audit(
            within,
            action,
            detail,
            period=bill.period,
            customer_id=bill.customer_id,
            amount_cents=cents,
            currency=bill.currency,
        )

    def get_current_pause(self) -> Pause | None:
        row = self._run_query(_sql.get_current_pause)
        return Pause(*row) if row else None

    def pause(self, reason: str) -> bool:
        """False if billing was paused already."""
        with self._database.transaction() as transaction:
            if changed := self._run_query(_sql.pause_billing, transaction, reason=reason):
                self.audit(transaction, "pause", reason)
        return bool(changed)

    def resume(self, reason: str) -> bool:
        """False if billing was not paused."""
        with self._database.transaction() as transaction:
            if changed := self._run_query(_sql.resume_billing, transaction):
                self.audit(transaction, "resume", reason)
        return bool(changed)

    def waive_alert(self, alert_id: str, until: datetime, reason: str) -> None:
        with self._database.transaction() as transaction:
            if self._run_query(
                _sql.waive_alert, transaction, alert_id=alert_id, until=until, reason=reason
            ):
                self.audit(transaction, "waive", f"{alert_id} until {until.isoformat()}: {reason}")

    def get_waived_alert_ids(self) -> set[str]:
        return {row.alert_id for row in self._run_query(_sql.get_waived_alert_ids)}

    def is_waived_at(self, alert_id: str, moment: datetime) -> bool:
        return bool(self._run_query(_sql.is_waived_at, alert_id=alert_id, moment=moment))

    def get_unresolved_alert_ids(self) -> set[str]:
        return {row.alert_id for row in self._run_query(_sql.get_unresolved_alert_ids)}

    def record_alert(self, period: Period, alert: Alert) -> None:
        if alert.is_open:
            self._run_query(
                _sql.record_open_alert,
                period=period,
                alert_id=alert.id,
                title=alert.title,
                url=alert.url,
            )
        else:
            self._run_query(
                _sql.record_resolved_alert, alert_id=alert.id, resolved_at=alert.updated_at
            )

    def get_last_resolved_alert(self, period: Period) -> tuple[str, datetime] | None:
        """Return the id and time of the last resolved, unwaived alert that blocked `period`."""
        row = self._run_query(_sql.get_last_resolved_alert, period=period)
        return (row.alert_id, row.resolved_at) if row else None
