"""Runs the two specs as Pachyderm would: a new process and a new `/pfs` for each try."""

import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from billonce.vault.transports import create_wsgi_application
from billonce_http import serve_wsgi
from tests.forked import ForkedProcess

SPECS = {
    step: json.loads(
        (Path(__file__).parents[2] / f"integrations/pachyderm/{step}.json").read_text()
    )
    for step in ("prepare", "charge")
}


@dataclass
class Job:
    """`exits` has the status of each try, by datum."""

    output: Path
    exits: dict = field(default_factory=dict)
    failed: bool = False

    @property
    def log(self):
        return self.output.with_name("log").read_text()

    @property
    def results(self):
        files = (self.output / "customers").rglob("*.json")
        return {file.stem: json.loads(file.read_text()) for file in files}

    @property
    def errors(self):
        return {name: r["error"]["code"] for name, r in self.results.items() if r["error"]}


class Pipeline:
    def __init__(self, environment, directory, proxy_url):
        self.environment, self.directory = environment, directory
        self.repo = directory / "usage_data"
        self.env = {name: value for name, value in environment.env.items() if "STRIPE" not in name}
        self.env |= {"BILLONCE_PROXY_URL": proxy_url, "BILLONCE_FIRST_PERIOD": "2026-01"}
        self._running = {}

    def put(self, amounts, directories=0, **manifest):
        """Replace the repository's contents. A count stands for customers who owe 4900."""
        if isinstance(amounts, int):
            amounts = {f"c{number:04d}": 4900 for number in range(amounts)}
        shutil.rmtree(self.repo, ignore_errors=True)
        for number, (name, cents) in enumerate(amounts.items()):
            self.put_datum(
                f"part{number % directories}/{name}" if directories else name, name, cents
            )
        manifest = {
            "billing_period": "2026-11",
            "expected_total_cents": sum(amounts.values()),
            "customer_count": len(amounts),
        } | manifest
        (self.repo / "manifest.json").write_text(json.dumps(manifest))
        return amounts

    def put_datum(self, path, name, cents, **more):
        file = self.repo / f"customers/{path}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        datum = {"id": name, "stripe_customer_id": f"cus_{name}", "amount_cents": cents}
        file.write_text(json.dumps(datum | {"billing_period": "2026-11"} | more, indent=2))

    def prepare(self, *arguments):
        return self._run_job("prepare", [self.repo], arguments, workers=1)

    def charge(self, prepared, glob="customers/*", workers=2):
        assert not prepared.failed, prepared.log
        return self._run_job("charge", sorted(self.repo.glob(glob)), (), workers, prepared.output)

    def run(self, **options):
        return self.charge(self.prepare(), **options)

    def kill(self, datum):
        """Kill the latest try of this datum, if it is still running."""
        if process := self._running.get(datum):
            process.kill()

    def _run_job(self, step, datums, arguments, workers, upstream=None):
        spec = SPECS[step]
        job = Job(Path(tempfile.mkdtemp(dir=self.directory)) / "out")
        job.output.mkdir()
        command = [*spec["transform"]["cmd"][3:], *arguments]

        def process_datum(datum):
            exits = job.exits[datum.stem] = []
            for _ in range(spec["datumTries"]):
                with self._create_pfs_directory(datum, upstream) as pfs:
                    exits.append(self._try(job, datum.stem, [*command, "--pfs", str(pfs)]))
                    if exits[-1] in (0, *spec["transform"].get("acceptReturnCode", [])):
                        _upload_output(pfs / "out", job.output)
                        return
            job.failed = True

        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(process_datum, datums))
        assert "Traceback" not in job.log, job.log
        return job

    @contextmanager
    def _create_pfs_directory(self, datum, upstream):
        with tempfile.TemporaryDirectory(dir=self.directory) as scratch:
            pfs = Path(scratch)
            (pfs / "out").mkdir()
            inside = pfs / datum.relative_to(self.directory)
            inside.parent.mkdir(parents=True, exist_ok=True)
            inside.symlink_to(datum)
            if upstream:
                (pfs / SPECS["charge"]["input"]["cross"][0]["pfs"]["name"]).symlink_to(upstream)
            yield pfs

    def _try(self, job, datum, arguments):
        env = self.env | {"PACH_JOB_ID": job.output.parent.name}
        process = ForkedProcess("run_pachyderm_step", self.environment.clock(), arguments, env=env)
        self._running[datum] = process
        printed = "".join(process.communicate())
        with job.output.with_name("log").open("a") as log:
            log.write(printed)
        return process.returncode


def _upload_output(output, commit):
    """Two datums that write one path fail the commit."""
    for file in output.rglob("*.json"):
        target = commit / file.relative_to(output)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as stream:
            stream.write(file.read_bytes())


@pytest.fixture
def pipeline(environment, tmp_path):
    with (
        environment.open_app() as app,
        serve_wsgi(create_wsgi_application(app.vault_parts.proxy), threads=32) as url,
    ):
        yield Pipeline(environment, tmp_path, url)
