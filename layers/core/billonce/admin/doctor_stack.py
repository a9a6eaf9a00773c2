"""`doctor` checks of a stack's Lambda concurrency, database connections and SNS subscriptions."""

from collections.abc import Iterator

from billonce.admin.doctor_checks import Finding, build_skipped_finding, run_check
from billonce.db import Database
from billonce.model.errors import BillonceError
from billonce.model.forwarding import QUICK_INVOKES, SLOW_INVOKES
from billonce.services.aws.account import count_subscriptions, fetch_concurrency_quota
from billonce.settings import Settings

# The billing function, and an operator's command or the vault.
_OTHER_EXECUTIONS = 2
# Five for a run, five for an operator's command, and the vault's.
_OTHER_CONNECTIONS = 11
_USABLE_CONNECTIONS = """
    SELECT current_setting('max_connections')::int,
        current_setting('superuser_reserved_connections')::int
            + coalesce(current_setting('reserved_connections', true)::int, 0)
"""
_SCALE_DOWN_REMEDY = " Or set the stack's ProxyAccess to private, or lower its Workers."
_QUOTA_REMEDY = "In Service Quotas, ask for more of Lambda's concurrent executions."
_CONNECTIONS_REMEDY = "Raise max_connections, and the stack's ProxyConnections if it is set."
_SUBSCRIPTION_REMEDY = (
    "Set the stack's NotifyEmail, and follow the link in the email that SNS sends."
    " Or subscribe something else to the topic NoticesTopicArn."
)


def run_stack_checks(settings: Settings, database: Finding) -> Iterator[Finding]:
    alternative = "" if settings.proxy_is_private else _SCALE_DOWN_REMEDY
    yield run_check(
        "concurrency", lambda: _check_concurrency_quota(settings), _QUOTA_REMEDY + alternative
    )
    if database.ok:
        remedy = _CONNECTIONS_REMEDY + alternative
        yield run_check("connections", lambda: _check_connection_limits(settings), remedy)
    else:
        yield build_skipped_finding("connections", database)
    if topic := settings.billonce_topic_arn:
        yield run_check(
            "subscription", lambda: _check_topic_subscription(topic), _SUBSCRIPTION_REMEDY
        )


def _get_max_proxy_concurrency(settings: Settings) -> int:
    """Each concurrent proxy uses one Lambda execution and one database connection."""
    workers = settings.billonce_workers
    return min(workers, SLOW_INVOKES + QUICK_INVOKES) if settings.proxy_is_private else workers


def _check_concurrency_quota(settings: Settings) -> str:
    quota, required_count = (
        fetch_concurrency_quota(),
        _get_max_proxy_concurrency(settings) + _OTHER_EXECUTIONS,
    )
    detail = f"Lambda allows {quota:,} executions at once, and a run can need {required_count:,}."
    if quota < required_count:
        raise BillonceError(detail)
    return detail


def _check_connection_limits(settings: Settings) -> str:
    with Database(settings.ledger_url) as database, database.connection() as connection:
        cursor = connection.cursor()
        cursor.execute(_USABLE_CONNECTIONS)
        max_connections, reserved = cursor.fetchall()[0]
    proxy_count = _get_max_proxy_concurrency(settings)
    required_count = proxy_count + _OTHER_CONNECTIONS
    detail = (
        f"max_connections is {max_connections:,}, with {reserved} reserved,"
        f" and a run can need {required_count:,}."
    )
    if max_connections - reserved < required_count:
        raise BillonceError(detail)
    if 0 < (limit := settings.billonce_proxy_connections) < proxy_count:
        raise BillonceError(f"ProxyConnections is {limit}, and the proxy can need {proxy_count:,}.")
    return detail


def _check_topic_subscription(topic_arn: str) -> str:
    confirmed, pending = count_subscriptions(topic_arn)
    if not confirmed:
        cause = "Its subscription is not confirmed" if pending else "It has no subscription"
        raise BillonceError(f"Nobody gets the topic's notices and alarms. {cause}.")
    return f"Subscriptions to notices and alarms: {confirmed} confirmed, {pending} not yet."
