"""Since its updates of November 2026, Postgres refuses to fill a new column of a table whose row
type is in a function's `RETURN` body. This applies that rule on a server of any age."""

import shutil
from dataclasses import replace

import pytest
from psycopg2.errors import FeatureNotSupported
from pydantic import SecretStr

from billonce.db import Database
from billonce.vault.schema import SCHEMA as VAULT
from tests.schema.dump import SCHEMAS

_IN_STORED_BODIES = """
    SELECT DISTINCT t.typrelid FROM pg_proc p
    JOIN pg_depend d ON (d.classid, d.objid) = ('pg_proc'::regclass, p.oid)
    JOIN pg_type t ON (d.refclassid, d.refobjid) = ('pg_type'::regclass, t.oid)
    WHERE p.prosqlbody IS NOT NULL AND t.typrelid <> 0
"""
# A column is filled by a stored default, or by writing the table to a new file.
_FILLING = """
    SELECT oid::regclass::text, relfilenode,
        (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND atthasmissing)
    FROM pg_class c WHERE oid = ANY (%s::oid[])
"""


def find_unsafe_migrations(url, schema, migration_directory):
    """Applies the migrations one at a time, and yields each that breaks the rule."""
    with Database(SecretStr(url)) as database:

        def execute_query(statement, *parameters):
            with database.connection() as connection, connection.cursor() as cursor:
                cursor.execute(statement, parameters)
                return set(cursor)

        for path in sorted(schema.migrations.glob("*.sql")):
            tables = [oid for (oid,) in execute_query(_IN_STORED_BODIES)]
            before = execute_query(_FILLING, tables)
            shutil.copy(path, migration_directory)
            replace(schema, migrations=migration_directory).migrate(database)
            yield from ((path.stem, row[0]) for row in execute_query(_FILLING, tables) - before)


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.name)
def test_no_migration_fills_a_column_of_such_a_table(empty_database_url, tmp_path, schema):
    found = list(find_unsafe_migrations(empty_database_url, schema, tmp_path))
    assert found == [], "Add the column with no default, then update it and set the default."


@pytest.mark.parametrize("default", ["1", "random()"])
def test_a_migration_that_does_is_noticed(empty_database_url, tmp_path, default):
    migrations = shutil.copytree(VAULT.migrations, tmp_path / "migrations")
    statement = f"ALTER TABLE billonce_vault.payments ADD more float DEFAULT {default}"
    (migrations / "9999_later.sql").write_text(statement)
    later = replace(VAULT, migrations=migrations)
    try:
        found = list(find_unsafe_migrations(empty_database_url, later, tmp_path))
    except FeatureNotSupported as refusal:
        assert "uses its row type" in str(refusal)
    else:
        assert found == [("9999_later", "billonce_vault.payments")]
