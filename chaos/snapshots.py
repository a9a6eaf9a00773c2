"""Loads the snapshots that released versions wrote. See `tests/upgrade/fixtures/README.md`."""

import json
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import psycopg2

from billonce_sandbox.stripe import StripeSimulator
from chaos.stripe_state import load_stripe_state

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "tests/upgrade/fixtures"
RELEASES = ("e24821e", "53df212")
# As in pg_dump's output, objects and rows are not in dependency order, and no trigger may fire.
_RESTORE_SETTINGS = "SET check_function_bodies = off; SET session_replication_role = replica"


@dataclass(frozen=True)
class Snapshot:
    """A database and a Stripe account at one instant."""

    release: str
    # The path of its `.sql` and `.json` files in the release's directory, without the suffix.
    name: str

    def read_document(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self._read_file(f"{self.name}.json"))
        return document

    def read_time(self) -> datetime:
        return datetime.fromisoformat(self.read_document()["now"])

    def load_database(self, url: str) -> None:
        """`url` must name an empty database and a superuser. No migration is applied."""
        # The campaign replaces `billonce.db.connect`, and the tests pool `psycopg2.connect`.
        with closing(psycopg2.extensions.connection(url)) as connection:
            with connection.cursor() as cursor:
                cursor.execute(_RESTORE_SETTINGS)
                cursor.execute(self._read_file("schema.sql"))
                cursor.execute(self._read_file(f"{self.name}.sql"))
            connection.commit()

    def load_stripe(self, stripe: StripeSimulator) -> None:
        """`stripe` must be a new simulator whose clock is at `read_time()`."""
        load_stripe_state(stripe, self.read_document()["stripe"])

    def _read_file(self, relative_path: str) -> str:
        return (FIXTURE_DIRECTORY / self.release / relative_path).read_text(encoding="utf-8")


def list_campaign_snapshots() -> list[Snapshot]:
    return [
        Snapshot(release, f"campaign/{path.stem}")
        for release in RELEASES
        for path in sorted((FIXTURE_DIRECTORY / release / "campaign").glob("*.json"))
    ]
