"""The template, deployed as it is to the emulator by `sam deploy`."""

import io
import json
import os
import subprocess
import sys
import uuid
import zipfile
from urllib.parse import urlsplit

import boto3
from botocore.config import Config

from tests.stack.toolchain import run_sam

STACK = "billing-test"
_PATIENT = Config(read_timeout=300, retries={"total_max_attempts": 1})
_PROBE = """
import boto3, botocore.exceptions

def handler(event, context):
    try:
        getattr(boto3.client(event["service"]), event["call"])(**event["arguments"])
    except botocore.exceptions.ClientError as error:
        return error.response["Error"]["Code"]
    return "allowed"
"""


class Deployment:
    def __init__(self, url, environment):
        self.url = url
        self.environment = environment
        self.notices = []

    def create_client(self, service):
        return boto3.client(service, endpoint_url=self.url, config=_PATIENT)

    def deploy(self, directory, template, **parameters):
        env, database = self.environment.env, urlsplit(self.environment.url)
        monte_carlo = {
            "mcd_id": env["MCD_DEFAULT_API_ID"],
            "mcd_token": env["MCD_DEFAULT_API_TOKEN"],
        }
        owner = {"username": database.username, "password": database.password}
        self.parameters = {
            "DatabaseHost": database.hostname,
            "DatabasePort": database.port,
            "DatabaseName": database.path[1:],
            "DatabaseSslMode": "disable",
            "DatabaseOwnerSecretArn": self._create_secret("owner", json.dumps(owner)),
            "StripeSecretArn": self._create_secret("stripe", env["STRIPE_SECRET_KEY"]),
            "MonteCarloSecretArn": self._create_secret("monte-carlo", json.dumps(monte_carlo)),
            "NotifyEmail": "operator@example.com",
            "WatchedTables": env["BILLONCE_WATCHED_TABLES"],
            "RolePrefix": f"t{uuid.uuid4().hex[:12]}",
            "MonteCarloEndpoint": env["MCD_API_ENDPOINT"],
            "StripeApiBase": env["STRIPE_API_BASE"],
        } | parameters
        self.create_client("s3").create_bucket(Bucket="artifacts")
        self.update(directory, template)
        self._inbox = self._subscribe()

    def update(self, directory, template, **parameters):
        self.parameters |= parameters
        run_sam(
            directory,
            *("deploy", "--template-file", template, "--stack-name", STACK),
            *("--s3-bucket", "artifacts", "--capabilities", "CAPABILITY_IAM"),
            "--parameter-overrides",
            *(f"{name}={value}" for name, value in self.parameters.items()),
            AWS_ENDPOINT_URL=self.url,
        )
        if "ProxyUrl" in self.outputs:
            self._set_loopback_proxy_url()

    @property
    def outputs(self):
        stack = self.create_client("cloudformation").describe_stacks(StackName=STACK)["Stacks"][0]
        return {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}

    def get_physical_id(self, logical_id):
        found = self.create_client("cloudformation").describe_stack_resource(
            StackName=STACK, LogicalResourceId=logical_id
        )
        return found["StackResourceDetail"]["PhysicalResourceId"]

    def get_physical_ids(self):
        found = self.create_client("cloudformation").describe_stack_resources(StackName=STACK)
        return {
            each["LogicalResourceId"]: each["PhysicalResourceId"]
            for each in found["StackResources"]
        }

    def create_role_probe(self, role):
        """Returns a function that makes a call to AWS under this role, and says how it went."""
        code, name = io.BytesIO(), f"probe-{uuid.uuid4().hex}"
        with zipfile.ZipFile(code, "w") as archive:
            archive.writestr("probe.py", _PROBE)
        self.create_client("lambda").create_function(
            FunctionName=name,
            Role=role,
            Runtime="python3.15",
            Handler="probe.handler",
            Timeout=120,
            Code={"ZipFile": code.getvalue()},
        )
        return lambda service, call, **arguments: self.invoke(
            name, {"service": service, "call": call, "arguments": arguments}
        )

    def get_function_config(self, logical_id):
        return self.create_client("lambda").get_function_configuration(
            FunctionName=self.get_physical_id(logical_id)
        )

    @property
    def webhook_url(self):
        url = urlsplit(self.outputs["WebhookUrl"])
        return f"{self.url}/_aws/execute-api/{url.hostname.partition('.')[0]}{url.path}"

    def invoke(self, function, event):
        response = self.create_client("lambda").invoke(
            FunctionName=function, Payload=json.dumps(event)
        )
        reply = json.load(response["Payload"])
        assert "FunctionError" not in response, reply
        return reply

    def trigger_schedule(self, schedule, at=""):
        """Send a schedule's own input to its target. The emulator fills in no scheduled time."""
        name = self.get_physical_id(schedule).rpartition("/")[2]
        target = self.create_client("scheduler").get_schedule(Name=name)["Target"]
        event = target["Input"].replace("<aws.scheduler.scheduled-time>", at)
        return self.invoke(target["Arn"], json.loads(event))

    def run_cli(self, *arguments):
        done = subprocess.run(
            [sys.executable, "-m", "billonce_cli", *arguments, "--stack", STACK, "--json"],
            env=os.environ | {"AWS_ENDPOINT_URL": self.url},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def list_notice_subjects(self):
        """Of every notice that has been published so far."""
        sqs = self.create_client("sqs")
        while messages := sqs.receive_message(QueueUrl=self._inbox).get("Messages"):
            self.notices.append(json.loads(messages[0]["Body"]))
            sqs.delete_message(QueueUrl=self._inbox, ReceiptHandle=messages[0]["ReceiptHandle"])
        return [notice["Subject"] for notice in self.notices]

    def read_logs(self):
        logs = self.create_client("logs")
        return "\n".join(
            event["message"]
            for group in logs.describe_log_groups()["logGroups"]
            for page in logs.get_paginator("filter_log_events").paginate(
                logGroupName=group["logGroupName"]
            )
            for event in page["events"]
        )

    def _create_secret(self, name, value):
        return self.create_client("secretsmanager").create_secret(Name=name, SecretString=value)[
            "ARN"
        ]

    def _set_loopback_proxy_url(self):
        """The emulator reports a Function URL under AWS's own domain, and serves it by path."""
        url_id = urlsplit(self.outputs["ProxyUrl"]).hostname.partition(".")[0]
        for logical_id in ("BillingFunction", "AdminFunction"):
            variables = self.get_function_config(logical_id)["Environment"]["Variables"]
            by_path = f"{self.url}/_aws/lambda-url/{url_id}/"
            assert variables["BILLONCE_PROXY_URL"] in (self.outputs["ProxyUrl"], by_path)
            variables["BILLONCE_PROXY_URL"] = by_path
            self.create_client("lambda").update_function_configuration(
                FunctionName=self.get_physical_id(logical_id), Environment={"Variables": variables}
            )

    def _subscribe(self):
        sqs, topic = self.create_client("sqs"), self.outputs["NoticesTopicArn"]
        statement = {
            "Effect": "Allow",
            "Principal": {"Service": "sns.amazonaws.com"},
            "Action": "sqs:SendMessage",
            "Resource": "*",
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        inbox = sqs.create_queue(QueueName="inbox", Attributes={"Policy": policy})["QueueUrl"]
        arn = sqs.get_queue_attributes(QueueUrl=inbox, AttributeNames=["QueueArn"])["Attributes"]
        self.create_client("sns").subscribe(
            TopicArn=topic, Protocol="sqs", Endpoint=arn["QueueArn"]
        )
        return inbox
