"""Runs one planning stage in isolation, with temporary tables in place of its input stages."""

from contextlib import closing

import pytest
from pydantic import SecretStr

from billonce.db import connect
from billonce.ledger import proposal
from billonce.model.period import Period
from billonce.model.rules import JumpRule
from billonce.services.usage.staging import QUERIES

PARAMETERS = proposal.build_stage_parameters(
    Period(2026, 11), JumpRule(factor=5, floor_minimums=200)
)


class Stages:
    """Each stage has a table with its columns, which is empty until `insert_rows` is called."""

    def __init__(self, connection):
        self._cursor = connection.cursor()
        QUERIES.create_usage_rows(connection)
        proposal.prepare_usage_rows(connection)
        for name, query in proposal.STAGES.items():
            self._cursor.execute(f"CREATE TEMP TABLE {name} AS {query} WITH NO DATA", PARAMETERS)

    def insert_rows(self, table, *rows):
        for row in rows:
            marks = ", ".join(["%s"] * len(row))
            statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})"
            self._cursor.execute(statement, list(row.values()))

    def fill_tables(self, *stages):
        """Put each stage's own result in its table."""
        for stage in stages:
            self._cursor.execute(f"INSERT INTO {stage} {proposal.STAGES[stage]}", PARAMETERS)

    def run_stage(self, stage):
        self._cursor.execute(proposal.STAGES[stage], PARAMETERS)
        return self._cursor.fetchall()


@pytest.fixture(scope="module")
def ledger_connection(postgres, migrated_template, request):
    name = request.module.__name__.replace(".", "_")
    with closing(connect(SecretStr(postgres.create_database(name, migrated_template)))) as opened:
        opened.autocommit = False
        yield opened
    postgres.drop_database(name)


@pytest.fixture
def stages(ledger_connection):
    yield Stages(ledger_connection)
    ledger_connection.rollback()
