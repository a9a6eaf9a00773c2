import json
import shutil
import uuid
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
import requests
from moto.server import ThreadedMotoServer

from billonce.services.aws import clients, secrets
from billonce.wiring.triggers import handle_trigger
from tests.stack.toolchain import build_in

EVENTS = Path(__file__).parents[2] / "events"


def load_sample_event(name):
    return json.loads((EVENTS / f"{name}.json").read_text())


def make_lambda_context(seconds=900):
    return SimpleNamespace(
        aws_request_id="request", get_remaining_time_in_millis=lambda: seconds * 1000
    )


class Aws:
    """A work queue, and a topic whose notices can be read back."""

    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self.sqs, self.sns = boto3.client("sqs"), boto3.client("sns")
        self.secrets = boto3.client("secretsmanager")
        self.queue = self.sqs.create_queue(QueueName="work")["QueueUrl"]
        self._inbox = self.sqs.create_queue(QueueName="inbox")["QueueUrl"]
        self.topic = self.sns.create_topic(Name="notices")["TopicArn"]
        inbox = self.sqs.get_queue_attributes(QueueUrl=self._inbox, AttributeNames=["QueueArn"])
        self.sns.subscribe(
            TopicArn=self.topic, Protocol="sqs", Endpoint=inbox["Attributes"]["QueueArn"]
        )
        monkeypatch.setenv("BILLONCE_QUEUE_URL", self.queue)
        monkeypatch.setenv("BILLONCE_TOPIC_ARN", self.topic)

    def create_secret(self, variable, value):
        text = value if isinstance(value, str) else json.dumps(value)
        arn = self.secrets.create_secret(Name=uuid.uuid4().hex, SecretString=text)["ARN"]
        self._monkeypatch.setenv(variable, arn)
        return arn

    def receive_queued(self):
        """Take the work queue's messages, but not those that are delayed."""
        return self._receive_messages(self.queue, 0)

    def wait_for_message(self):
        (message,) = self._receive_messages(self.queue, 20)
        return message

    def count_queued(self):
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesDelayed"]
        found = self.sqs.get_queue_attributes(QueueUrl=self.queue, AttributeNames=names)
        return sum(map(int, found["Attributes"].values()))

    def receive_notices(self):
        """Take the new notices, by kind."""
        found = self._receive_messages(self._inbox, 0)
        by_kind = {notice["MessageAttributes"]["kind"]["Value"]: notice for notice in found}
        assert len(by_kind) == len(found)
        return by_kind

    def _receive_messages(self, queue, wait):
        found = self.sqs.receive_message(
            QueueUrl=queue, MaxNumberOfMessages=10, WaitTimeSeconds=wait
        )
        for message in found.get("Messages", []):
            self.sqs.delete_message(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"])
        return [json.loads(message["Body"]) for message in found.get("Messages", [])]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stack")
    yield directory
    # The emulator unpacks the layer once for each of its processes.
    for child in directory.iterdir():
        if child.is_dir():
            shutil.rmtree(child)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    directory = tmp_path_factory.mktemp("built")
    yield build_in(directory)
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def moto_url():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def aws(moto_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    requests.post(f"{moto_url}/moto-api/reset", timeout=60)
    yield Aws(monkeypatch)
    clients.get_aws_client.cache_clear()
    secrets._get_secrets_provider.cache_clear()


class BillingFunction:
    """The billing function's triggers on the environment's clock, with plain variables."""

    def __init__(self, clock):
        self._clock = clock

    def __call__(self, event, seconds=900):
        return handle_trigger(event, make_lambda_context(seconds), self._clock)

    def schedule(self, seconds=900):
        return self(load_sample_event("schedule"), seconds)

    def run_sweep(self, seconds=900):
        return self(load_sample_event("sweep"), seconds)

    def deliver(self, *messages, seconds=900):
        """Returns the positions of the messages that failed."""
        (record,) = load_sample_event("continuation")["Records"]
        records = [
            record | {"messageId": str(position), "body": json.dumps(message)}
            for position, message in enumerate(messages)
        ]
        failures = self({"Records": records}, seconds)["batchItemFailures"]
        return [int(failure["itemIdentifier"]) for failure in failures]


@pytest.fixture
def billing(environment, aws, monkeypatch):
    with environment.open_app() as proxy_host:
        variables = environment.env | {
            "BILLONCE_PROXY_URL": proxy_host.stripe.proxy_url,
            "BILLONCE_FIRST_PERIOD": "2026-11",
            "BILLONCE_STACK_NAME": "prod",
        }
        del variables["STRIPE_SECRET_KEY"]
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield BillingFunction(environment.clock)
