"""A run's progress, on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event

from rich.console import Console
lazy from rich import progress

lazy from billonce.billing.context import Progress


@contextmanager
def open_progress_bar(
    console: Console, interrupt: Event | None = None
) -> Iterator[Callable[[Progress], object]]:
    """Yield a thread-safe progress callback. It is a no-op if `console` is not interactive."""

    if not console.is_interactive:
        yield lambda _: None
        return

    class Step(progress.ProgressColumn):
        def render(self, task: progress.Task) -> str:
            if interrupt and interrupt.is_set():
                return "Stopping: recording the payments in flight"
            return task.description.capitalize()

    bar = progress.Progress(
        progress.SpinnerColumn(),
        Step(),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}", markup=False),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("starting", total=None, count="")

    def update_progress(current: Progress) -> None:
        count = f"{current.done:,} of {current.total:,}" if current.total else ""
        bar.update(
            task, description=current.step, completed=current.done, total=current.total, count=count
        )

    with bar:
        yield update_progress
