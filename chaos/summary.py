"""Results as Markdown, for `docs/faults.md`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from chaos.campaign import Result, find_first_failure
from chaos.enumeration import WAYS

_FAILURES_SHOWN = 10
# Counted when they are set up, as no single request is struck by them.
_CIRCUMSTANCES = ("expired vault key", "expired idempotency keys", "two periods at once")


def _format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ([f"{c:,}" if isinstance(c, int) else str(c) for c in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _count_by_kind(results: Sequence[Result], field: str) -> list[tuple[str, int, int]]:
    """Each kind, how often it came, and in how many histories."""
    times: Counter[str] = Counter()
    histories: Counter[str] = Counter()
    for result in results:
        times.update(result.get(field, {}))
        histories.update(result.get(field, {}).keys())
    return [(kind, count, histories[kind]) for kind, count in times.most_common()]


def _format_failures(results: Sequence[Result], options: str = "") -> list[str]:
    return [
        f"{violation['promise']}: {violation['what']}\n"
        f"    make chaos ARGS='{options}--replay {result['seed']}'"
        for result in results
        for violation in result["violations"][:1]
    ]


def format_campaign(results: Sequence[Result], seeds: range) -> str:
    faults, failures = _count_by_kind(results, "faults"), _format_failures(results)
    seconds = sum(result["seconds"] for result in results) / max(len(results), 1)
    totals = [
        (f"Histories completed, of seeds {seeds[0]} to {seeds[-1]}", len(results)),
        ("Faults that struck", sum(n for kind, n, _ in faults if kind not in _CIRCUMSTANCES)),
        ("Payments taken", sum(result["payments"] for result in results)),
        ("Histories with a violation", len(failures)),
        ("Seconds a history, in one process", f"{seconds:.2f}"),
    ]
    events = [(kind, histories) for kind, _, histories in _count_by_kind(results, "events")]
    tables = [
        _format_table(["Measure", "Result"], totals),
        _format_table(["With", "Histories"], sorted(events, key=lambda row: -row[1])),
        _format_table(["Fault", "Struck", "Histories"], faults),
    ]
    return "\n\n".join(tables + failures[:_FAILURES_SHOWN])


def format_enumeration(results: Sequence[Result], seeds: range) -> str:
    cases = {kind: count for kind, count, _ in _count_by_kind(results, "events")}
    rows = [(w, cases.get(f"{w}: single faults", 0), cases.get(f"{w}: pairs", 0)) for w in WAYS]
    failures = _format_failures(results, "--enumerate ")
    ending = (
        f"{len(results)} of {len(seeds)} first faults were played."
        f" {len(failures)} led to a violation."
    )
    table = _format_table(["Way", "Single faults", "Pairs"], rows)
    return "\n\n".join([table, ending, *failures[:_FAILURES_SHOWN]])


def format_removals(results: Mapping[str, Sequence[Result]]) -> str:
    rows = []
    for removed, played in results.items():
        first = find_first_failure(played)
        if first is None:
            rows.append((removed, f"none of {len(played):,}", ""))
        else:
            checks = ", ".join(violation["promise"] for violation in first["violations"])
            rows.append((removed, first["seed"], checks))
    return _format_table(["Removed", "Noticed in history", "By"], rows)
