"""Months as `YYYY-MM`, for the parts of the campaign that use nothing of the product."""

from datetime import UTC, datetime, timedelta


def get_start_time(period: str) -> datetime:
    return datetime.strptime(period, "%Y-%m").replace(tzinfo=UTC)


def get_next_period(period: str) -> str:
    return f"{get_start_time(period) + timedelta(days=31):%Y-%m}"


def get_previous_period(period: str) -> str:
    return f"{get_start_time(period) - timedelta(days=1):%Y-%m}"


def count_days(period: str) -> int:
    return (get_start_time(get_next_period(period)) - get_start_time(period)).days
