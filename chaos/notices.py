"""The notices that the stack would have sent, and P8's checks of them."""

from collections.abc import Callable

from billonce.billing.notices import Notice


class Inbox:
    def __init__(self, fail: Callable[[str, str], object]) -> None:
        self.notices: list[Notice] = []
        self._fail = fail
        # A crash or a restore may repeat a notice, so repeats count only once faults have stopped.
        self._latest: dict[str, Notice] | None = None

    def expect_no_repeats(self) -> None:
        self._latest = {}

    def add(self, notice: Notice) -> None:
        self.notices.append(notice)
        if self._latest is not None:
            if self._latest.get(str(notice.period)) == notice:
                self._fail("P8", f"'{notice.headline}' was sent twice.")
            self._latest[str(notice.period)] = notice

    def has_notice(self, period: str, *words: str) -> bool:
        """Whether one line of a notice about the month has all these words."""
        return any(
            all(word in line for word in words)
            for notice in self.notices
            if str(notice.period) == period
            for line in (notice.headline, *notice.text.splitlines())
        )

    def require_notice(self, period: str, *words: str) -> None:
        if not self.has_notice(period, *words):
            self._fail("P8", f"No notice about {period} has {words}.")
