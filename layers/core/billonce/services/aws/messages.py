"""The work queue and the topic for notices."""

import json
from collections.abc import Mapping
from typing import Any

from billonce.model.formatting import escape_controls
from billonce.services.aws.clients import get_aws_client, translate_aws_errors

_MAX_SUBJECT_LENGTH = 99


def enqueue_message(queue_url: str, message: Mapping[str, Any], delay_seconds: int = 0) -> None:
    with translate_aws_errors("send to the work queue"):
        get_aws_client("sqs").send_message(
            QueueUrl=queue_url, MessageBody=json.dumps(message), DelaySeconds=delay_seconds
        )


def publish_notice(topic_arn: str, subject: str, text: str, **attributes: str) -> None:
    """A subscription can filter on the attributes."""
    with translate_aws_errors("publish a notice"):
        get_aws_client("sns").publish(
            TopicArn=topic_arn,
            Subject=escape_controls(" ".join(subject.split()))[:_MAX_SUBJECT_LENGTH],
            Message=escape_controls(text),
            MessageAttributes={
                name: {"DataType": "String", "StringValue": value}
                for name, value in attributes.items()
            },
        )
