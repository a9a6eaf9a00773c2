import uuid

import pytest
from pydantic import SecretStr

from billonce.db import Database
from billonce.model.period import Period
from billonce.services.usage import open_usage
from billonce.services.usage.rows import UsageRow


@pytest.fixture(scope="module")
def ledger_url(postgres):
    name = f"usage_{uuid.uuid4().hex}"
    url = postgres.create_database(name)
    yield SecretStr(url)
    postgres.drop_database(name)


@pytest.fixture(scope="module")
def database(ledger_url):
    with Database(ledger_url) as database:
        yield database


@pytest.fixture
def execute(database):
    """Run SQL in a schema that starts empty."""

    def execute(statement, parameters=None):
        with database.connection() as connection, connection.cursor() as cursor:
            cursor.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return execute


@pytest.fixture(scope="module")
def stage(database):
    """The rows that a source stages."""

    def stage_usage(location, period="2026-11", **options):
        with database.transaction() as connection, connection.cursor() as cursor:
            staged = open_usage(str(location), **options).stage_rows(
                connection, Period.parse(period)
            )
            cursor.execute("SELECT * FROM usage_rows LIMIT 0")
            # Setting the default currency changes the column order.
            names = sorted((each.name for each in cursor.description), key=UsageRow._fields.index)
            cursor.execute(f"SELECT {', '.join(names)} FROM usage_rows ORDER BY 1, 2, 3, 4, 5")
            assert staged.rows == (0 if staged.undated else cursor.rowcount)
            return cursor.fetchall()

    return stage_usage


@pytest.fixture
def write(tmp_path):
    def write(content, name="usage.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
