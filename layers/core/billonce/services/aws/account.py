"""Account-level lookups for `billonce doctor`."""

from billonce.services.aws.clients import get_aws_client, translate_aws_errors


def fetch_concurrency_quota() -> int:
    with translate_aws_errors("read Lambda's quotas"):
        return int(
            get_aws_client("lambda").get_account_settings()["AccountLimit"]["ConcurrentExecutions"]
        )


def count_subscriptions(topic_arn: str) -> tuple[int, int]:
    """Return the counts of confirmed and pending subscriptions of `topic_arn`."""
    with translate_aws_errors("list the topic's subscriptions"):
        pages = get_aws_client("sns").get_paginator("list_subscriptions_by_topic")
        arns = list(pages.paginate(TopicArn=topic_arn).search("Subscriptions[].SubscriptionArn"))
    return sum(arn.startswith("arn:") for arn in arns), arns.count("PendingConfirmation")
