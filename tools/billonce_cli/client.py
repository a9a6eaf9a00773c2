"""A typed client for the local and stack backends."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from billonce.model.advice import Advice, Options
from billonce.model.errors import BadInput, BillonceError
from billonce.model.results.base import Result
from billonce.model.results.runs import RunSummary, SweepResult
from billonce_cli.backend import Backend
from billonce_cli.confirmation import build_interrupt_error
from billonce_cli.output import create_console
from billonce_cli.progress import open_progress_bar
from billonce_cli.signals import trap_stop_signals
lazy from billonce_cli.local import LocalBackend, open_app
lazy from billonce_cli.stack import StackBackend


@dataclass(frozen=True)
class Client:
    backend: Backend
    # Appended to suggested commands, so that they use the same stack and usage source.
    options: Options = field(default_factory=dict)

    def run_command[ResultT: Result](
        self, result_type: type[ResultT], name: str, /, **arguments: object
    ) -> ResultT:
        """Execute the admin command `name` and parse the reply as `result_type`."""
        return result_type.read(self.backend.execute(name, arguments)).with_options(self.options)

    def run(self, period: str, *, live: bool, customer_id: str | None = None) -> RunSummary:
        """Bill `period` with a progress bar, until the run ends or is interrupted."""
        with (
            trap_stop_signals() as stop,
            open_progress_bar(create_console(stderr=True), stop) as update_progress,
        ):
            result = self.backend.run(
                period,
                allow_live=live,
                customer_id=customer_id,
                interrupt=stop,
                on_progress=update_progress,
            )
        return RunSummary.read(result).with_options(self.options)

    def run_sweep(self, *, live: bool) -> SweepResult:
        with trap_stop_signals() as stop:
            result = self.backend.run_sweep(allow_live=live, interrupt=stop)
        return SweepResult.read(result).with_options(self.options)


@contextmanager
def open_client(
    stack: str | None, region: str | None = None, usage: str | None = None
) -> Iterator[Client]:
    """Yield a client. Commands suggested in errors get the same options as those in results."""
    option_values = {"--stack": stack, "--region": region, "--usage": usage}
    options = {option: value for option, value in option_values.items() if value}
    with choose_backend(stack, region, usage) as backend:
        try:
            yield Client(backend, options)
        except BillonceError as error:
            error.args = (Advice.from_error(error).with_options(options),)
            raise
        except KeyboardInterrupt:
            raise build_interrupt_error(options) from None


@contextmanager
def choose_backend(stack: str | None, region: str | None, usage: str | None) -> Iterator[Backend]:
    if stack is None:
        if region is not None:
            raise BadInput("--region says where a stack is. Add --stack NAME, or leave it out.")

        with open_app(usage) as app:
            yield LocalBackend(app)
        return
    if not stack.strip():
        raise BadInput("--stack is empty. Give the stack's name.")
    if usage is not None:
        raise BadInput("A stack bills from its own usage source. Leave out --usage or --stack.")

    yield StackBackend(stack, region)
