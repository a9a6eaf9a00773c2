"""The backend that invokes a deployed stack, for operators without database access."""

import json
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from billonce.billing.context import Progress
from billonce.model.advice import Advice, Command
from billonce.model.errors import BadInput, BillonceError, NeedsMoreTime
from billonce.model.period import Period
from billonce.model.results.runs import RunSummary
from billonce.services.aws.invoking import (
    NOT_READY,
    THROTTLED,
    get_error_code,
    has_not_run,
    invoke_when_ready,
)
from billonce_cli.run_poller import NoResponseError, RunPoller

_INVOKE_CONFIG = Config(  # type: ignore[call-arg]  # The stubs lack tcp_keepalive_idle.
    # A retried `adjust` would apply twice, so never retry a request that may have executed.
    retries={"total_max_attempts": 1},
    connect_timeout=10,
    # Slightly above Lambda's maximum timeout of 900 seconds.
    read_timeout=910,
    # A NAT gateway drops a connection after 350 idle seconds. The system's default is two hours.
    tcp_keepalive=True,
    tcp_keepalive_idle=60,
)
READING = Config(retries={"mode": "standard"}, connect_timeout=10, read_timeout=20)
_TRANSPORT_ERRORS = (exceptions.HTTPClientError, exceptions.IncompleteReadError)
_CONFIGURATION_ERRORS = (
    exceptions.NoCredentialsError,
    exceptions.NoRegionError,
    exceptions.ProfileNotFound,
)
# One per permission. Only IAM knows the caller's permissions, so try them in this order.
_COMMAND_FUNCTIONS = ("AdminFunctionName", "OperateFunctionName", "LookFunctionName")
_RETRYABLE_ERROR_CODES = (*NOT_READY, *THROTTLED)
INVOKE_RETRY_TIMEOUT_SECONDS = 600.0
# Limit for a command that raises `NeedsMoreTime`. An invocation lasts at most 15 minutes.
MAX_INVOCATIONS = 40


class _AccessDeniedError(BillonceError):
    """IAM denied the invocation, so the function did not execute."""


class StackBackend:
    def __init__(self, stack_name: str, region: str | None = None) -> None:
        self._stack_name = stack_name
        self._region = region

    def execute(self, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Execute the admin command `name`. A paginated command returns a single page."""
        event = {"command": name, "arguments": dict(arguments), "actor": self._actor}
        for invocation_index in range(MAX_INVOCATIONS):
            if invocation_index:
                print(f"`{name}` goes on in another invocation.", file=sys.stderr)
            with suppress(NeedsMoreTime):
                return self._invoke_permitted(event)
        raise BillonceError(
            f"`{name}` did not finish in {MAX_INVOCATIONS} invocations. Its progress is saved."
            " Check the function's log, and repeat the command to continue."
        )

    def _invoke_permitted(self, event: Mapping[str, Any]) -> dict[str, Any]:
        functions = self._command_functions
        while len(functions) > 1:
            try:
                return self._invoke(functions[0], event)
            except _AccessDeniedError:
                del functions[0]
        return self._invoke(functions[0], event)

    def run(
        self,
        period: Period | str,
        *,
        allow_live: bool,
        customer_id: str | None = None,
        interrupt: threading.Event,
        on_progress: Callable[[Progress], object],
    ) -> RunSummary:
        """Start a run and poll it. `interrupt` stops the polling, but not the run."""
        function = self._get_stack_output("BillingFunctionName")
        event = {"period": str(period), "actor": self._actor, "live": allow_live}
        if customer_id is not None:
            event["customer_id"] = customer_id
        fetch_status = partial(self.execute, "follow", {"period": str(period)})
        poller = RunPoller(self._stack_name, fetch_status, interrupt, on_progress)
        return poller.wait_for_result(
            lambda: _run_in_background(partial(self._invoke, function, event))
        )

    def run_sweep(self, *, allow_live: bool, interrupt: threading.Event) -> dict[str, Any]:
        """Invoke a sweep. `interrupt` stops waiting for the response, but not the sweep."""
        function = self._get_stack_output("BillingFunctionName")
        event = {"trigger": "sweep", "poll": True, "actor": self._actor, "live": allow_live}
        reply = _run_in_background(partial(self._invoke, function, event))
        while not reply.done():
            if interrupt.wait(0.1):
                raise KeyboardInterrupt
        return reply.result()

    @cached_property
    def _command_functions(self) -> list[str]:
        """Functions that have not denied this caller. A stack may have only the admin function."""
        admin, *others = _COMMAND_FUNCTIONS
        return [self._get_stack_output(admin), *filter(None, map(self._outputs.get, others))]

    @cached_property
    def _session(self) -> boto3.Session:
        return boto3.Session(region_name=self._region)

    @cached_property
    def _lambda(self) -> Any:
        return self._session.client("lambda", config=_INVOKE_CONFIG)

    @cached_property
    def _actor(self) -> str:
        with translate_aws_errors("learn who you are"):
            return self._session.client("sts", config=READING).get_caller_identity()["Arn"]

    @cached_property
    def _outputs(self) -> dict[str, str]:
        return fetch_stack_outputs(self._session, self._stack_name)

    def _get_stack_output(self, name: str) -> str:
        if name not in self._outputs:
            raise BadInput(
                f"The stack {self._stack_name} has no output {name}."
                " It is not billonce's, or its deploy has not finished."
            )
        return self._outputs[name]

    def _invoke(self, function: str, event: Mapping[str, Any]) -> dict[str, Any]:
        status = Command("status", "--stack", self._stack_name)
        check = Advice("see ", status, " before you repeat it.")
        retry_message = f"Lambda cannot start {function} yet. Waiting, and trying again."
        with translate_aws_errors(f"invoke {function}"):
            try:
                response = invoke_when_ready(
                    self._lambda,
                    function,
                    event,
                    INVOKE_RETRY_TIMEOUT_SECONDS,
                    _RETRYABLE_ERROR_CODES,
                    on_wait=lambda: print(retry_message, file=sys.stderr),
                )
                payload = response["Payload"].read()
            except (*_TRANSPORT_ERRORS, exceptions.ClientError) as error:
                if isinstance(error, exceptions.ClientError) and has_not_run(error):
                    raise
                raise NoResponseError(
                    Advice(f"No answer came from {function}. It may have done its work, so ", check)
                ) from None
        reply = _parse_json_object(payload)
        # The HTTP status is 200 even when the function crashed.
        if "FunctionError" in response:
            cause = str(reply.get("errorMessage", "no cause was given"))[:500].rstrip(".")
            raise BillonceError(Advice(f"{function} failed: {cause}. Read its log, and ", check))
        if "error" in reply:
            error_class = NeedsMoreTime if reply["error"].get("call_again") else BillonceError
            failure = error_class(reply["error"]["message"])
            failure.exit_status = reply["error"]["exit_status"]
            raise failure
        # The billing function's reply is the result itself.
        result = reply if "status" in reply else reply.get("result")
        if not isinstance(result, dict):
            raise BillonceError(f"{function} gave a reply that this billonce cannot read.")
        return result


def fetch_stack_outputs(session: boto3.Session, stack_name: str) -> dict[str, str]:
    with translate_aws_errors(f"read the stack {stack_name}"):
        client = session.client("cloudformation", config=READING)
        try:
            stack = client.describe_stacks(StackName=stack_name)["Stacks"][0]
        except exceptions.ClientError as error:
            if error.response["Error"]["Code"] != "ValidationError":
                raise
            raise BadInput(
                f"There is no stack {stack_name} in {client.meta.region_name}."
                " Check its name, the region and the AWS profile."
            ) from None
    return {item["OutputKey"]: item["OutputValue"] for item in stack.get("Outputs", [])}


def _parse_json_object(payload: bytes) -> dict[str, Any]:
    try:
        reply = json.loads(payload)
    except ValueError:
        return {}
    return reply if isinstance(reply, dict) else {}


@contextmanager
def translate_aws_errors(purpose: str) -> Iterator[None]:
    try:
        yield
    except _CONFIGURATION_ERRORS as error:
        raise BadInput(
            f"Cannot {purpose}: {str(error).rstrip('.')}. Set AWS_PROFILE and AWS_DEFAULT_REGION."
        ) from None
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        failure = (
            _AccessDeniedError
            if get_error_code(error) == "AccessDeniedException"
            else BillonceError
        )
        raise failure(f"Cannot {purpose}: {' '.join(str(error).split())}") from None


def _run_in_background(function: Callable[[], dict[str, Any]]) -> Future[dict[str, Any]]:
    """Call `function` on a daemon thread. An executor's thread would block exit on interrupt."""
    future: Future[dict[str, Any]] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future
