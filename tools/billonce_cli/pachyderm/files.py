"""Paths under `/pfs`, and the job file that the prepare step passes to the charge step."""

import json
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from uuid import UUID

from pydantic import SecretStr

from billonce.billing.job import Job
from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.model.rules import Invoicing
from billonce.model.vault import Budget


@dataclass(frozen=True)
class Pfs:
    root: Path

    @property
    def manifest(self) -> Path:
        return self.root / "usage_data/manifest.json"

    @property
    def customers(self) -> Path:
        """In the charge step, this contains only the datum's files, regardless of the glob."""
        return self.root / "usage_data/customers"

    def write_result(self, datum_file: Path, text: str) -> None:
        """Name the output after `datum_file`, not the customer, so that datums never collide."""
        path = self.root / "out/customers" / datum_file.relative_to(self.customers)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n", encoding="utf-8")

    def write_job(self, job: Job) -> None:
        document = asdict(job) | {
            "period": job.period,
            "vault_key": job.get_secret().get_secret_value(),
        }
        (self.root / "out/job.json").write_text(json.dumps(document, default=str), encoding="utf-8")

    def read_job(self) -> Job:
        path = self.root / "billing_job/job.json"
        try:
            document = json.loads(path.read_bytes())
            return Job(
                UUID(document["id"]),
                Period.parse(document["period"]),
                SecretStr(document["vault_key"]),
                datetime.fromisoformat(document["expires_at"]),
                {name: Budget(**budget) for name, budget in document["budgets"].items()},
                document["allow_live"],
                Invoicing(**invoicing) if (invoicing := document.get("invoicing")) else None,
            )
        except OSError, ValueError, KeyError, TypeError:
            raise BadInput(
                f"{path} is missing, or was not written by the prepare step."
                " Cross that step's output with the customers, under the name billing_job."
            ) from None
