"""Commands that are pending a second operator's approval."""

from dataclasses import asdict, dataclass
from datetime import datetime

from billonce.db import Connection
from billonce.ledger.repository import Repository, load_ledger_queries

_sql = load_ledger_queries("requests")


@dataclass(frozen=True)
class Request:
    words: list[str]
    requested_by: str
    reason: str | None
    expires_at: datetime
    agreed_by: str | None = None
    agreed_reason: str | None = None


class Requests(Repository):
    def add_request(self, within: Connection, request: Request) -> None:
        self._run_query(_sql.add_request, within, **asdict(request))

    def find_and_lock(self, within: Connection, words: list[str]) -> Request | None:
        """Return the unexpired request for `words`. Other callers block until `within` ends."""
        _sql.lock_requests(within)
        row = self._run_query(_sql.find_request, within, words=words)
        return Request(*row) if row else None

    def record_agreement(
        self,
        within: Connection,
        words: list[str],
        *,
        subject: list[str],
        reason: str | None,
        expires_at: datetime,
    ) -> None:
        """Earlier agreements whose words start with `subject` can no longer be repeated."""
        self._run_query(
            _sql.record_agreement,
            within,
            words=words,
            subject=subject,
            reason=reason,
            expires_at=expires_at,
        )

    def list_pending(self) -> list[Request]:
        return [Request(*row) for row in self._run_query(_sql.list_pending)]
