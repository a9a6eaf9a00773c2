"""`python -m chaos`: play the campaign, or replay one seed. It exits with 1 unless all is well."""

import argparse
import hashlib
import os
import sys
from pathlib import Path

from chaos import campaign, enumeration, summary
from chaos.campaign import Campaign, find_first_failure

_ROOT = Path(__file__).parent.parent
_CODE = ("chaos", "layers/core/billonce", "tools/billonce_sandbox", "tests/upgrade/fixtures")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make chaos ARGS=...", description=__doc__)
    add = parser.add_argument
    add("--histories", type=int, help="default: 20000, or at most 1000 for each of --removals")
    add("--first-seed", type=int, default=1)
    add("--processes", type=int, default=os.cpu_count())
    add("--replay", type=int, metavar="SEED", help="play one history, and print each of its steps")
    add("--enumerate", action="store_true", help="try one bill with each fault and pair of faults")
    add("--without", choices=campaign.WEAKENINGS, help="take this protection out")
    add("--removals", action="store_true", help="take each out in turn, until that is noticed")
    add("--journal", type=Path, help="the folder for results; default: one named after the code")
    add("--report", action="store_true", help="play nothing, and sum up what the journal has")
    arguments = parser.parse_args()
    if arguments.histories is None and arguments.enumerate:
        with campaign.open_isolated_harness(None) as harness:
            arguments.histories = (
                len(enumeration.list_single_faults(harness)) + 1 - arguments.first_seed
            )
    if arguments.histories is None:
        arguments.histories = 1000 if arguments.removals else 20_000
    if min(arguments.histories, arguments.processes) < 1:
        parser.error("--histories and --processes are 1 or more")
    return arguments


def _get_journal_path() -> Path:
    """So that a campaign goes on where it stopped, but never on the results of other code."""
    digest = hashlib.sha256()
    for path in sorted(path for directory in _CODE for path in (_ROOT / directory).rglob("*")):
        if path.suffix in (".py", ".sql", ".json"):
            digest.update(path.read_bytes())
    return _ROOT / ".chaos" / digest.hexdigest()[:12]


def _replay_seed(which: Campaign, seed: int) -> bool:
    with campaign.open_isolated_harness(which.without) as harness:
        history = which.create_seed_runner(harness)(seed)
    print(*history.trace, *(f"{v.promise}: {v.what}" for v in history.violations), sep="\n")
    return not history.violations


def _is_failing_at_baseline(directory: Path, whole: Campaign, seed: int) -> bool:
    """A history that fails with every protection in place shows nothing about a removal."""
    journal, seeds = directory / f"{whole.name}.jsonl", range(seed, seed + 1)
    campaign.run_seeds(journal, seeds, 1, whole)
    if fails := bool(find_first_failure(campaign.read_journal(journal, seeds))):
        print(f"History {seed} also fails with nothing removed.")
    return fails


def main() -> bool:
    arguments = _parse_arguments()
    if arguments.replay is not None:
        return _replay_seed(Campaign(arguments.without, arguments.enumerate), arguments.replay)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.histories)
    directory = arguments.journal or _get_journal_path()
    print(f"Results are kept in {directory}.", flush=True)
    results = {}
    for without in campaign.WEAKENINGS if arguments.removals else [arguments.without]:
        which = Campaign(without, arguments.enumerate, ends_at_violation=arguments.removals)
        journal = directory / f"{which.name}.jsonl"
        goes_on = arguments.report or campaign.run_seeds(journal, seeds, arguments.processes, which)
        results[without or ""] = played = campaign.read_journal(journal, seeds)
        if not goes_on:
            break
    if arguments.removals or arguments.without:
        print(summary.format_removals(results))
        whole = Campaign(enumerates=arguments.enumerate)
        return all(
            first
            and (arguments.report or not _is_failing_at_baseline(directory, whole, first["seed"]))
            for first in map(find_first_failure, results.values())
        )
    print(
        (summary.format_enumeration if arguments.enumerate else summary.format_campaign)(
            played, seeds
        )
    )
    return len(played) == len(seeds) and not find_first_failure(played)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
