"""`python -m billonce_cli.pachyderm prepare | charge`.

This process starts once per datum, so it avoids the main CLI's slow imports.
"""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path

from billonce.model.clock import Clock, read_system_clock
from billonce.model.errors import BillonceError
from billonce.settings import load_settings
from billonce.wiring.app import App
from billonce_cli.pachyderm.charge import run_charge_step
from billonce_cli.pachyderm.files import Pfs
from billonce_cli.pachyderm.prepare import run_prepare_step


def main(arguments: Sequence[str], clock: Clock = read_system_clock) -> int:
    options = _build_parser().parse_args(arguments)
    pfs = Pfs(options.pfs)
    actor = f"pachyderm job {os.environ.get('PACH_JOB_ID', 'unknown')}"
    try:
        # `App` gets no `host` for a proxy, so neither step can use a Stripe key.
        if options.step == "charge":
            with App(load_settings(), actor=actor, clock=clock, connections=1) as app:
                return run_charge_step(app, pfs)
        with App(load_settings(), actor=actor, clock=clock) as app:
            return run_prepare_step(
                app,
                pfs,
                workers=options.workers,
                allow_live=options.live,
                wait_seconds=options.wait,
            )
    except BillonceError as error:
        print(json.dumps({"error": str(error), "exit_status": error.exit_status}), flush=True)
        return error.exit_status


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m billonce_cli.pachyderm")
    steps = parser.add_subparsers(dest="step", required=True)
    prepare_parser = steps.add_parser(
        "prepare", help="check and plan the usage, and mint the job's key"
    )
    prepare_parser.add_argument(
        "--workers", type=int, default=1, help="how many the charge step has"
    )
    prepare_parser.add_argument("--live", action="store_true", help="allow a live Stripe key")
    prepare_parser.add_argument(
        "--wait", type=float, default=1200, help="seconds to wait for another run or a breaker"
    )
    charge_parser = steps.add_parser("charge", help="collect from the customers in one datum")
    for step in (prepare_parser, charge_parser):
        step.add_argument("--pfs", type=Path, default=Path("/pfs"))
    return parser
