"""Both schemas are loaded and dumped on one server, so version-specific formatting is ignored."""

import shutil
from dataclasses import replace

import pytest

from tests.schema.dump import (
    LEDGER,
    SCHEMAS,
    dump_loaded_schema,
    dump_migrated_schema,
    get_schema_path,
)


def dump_both_schemas(postgres, schema, file):
    texts = (file.read_text(encoding="utf-8"), dump_migrated_schema(postgres, schema))
    return [dump_loaded_schema(postgres, schema, text).splitlines() for text in texts]


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.name)
def test_schema_sql_matches_the_migrations(postgres, schema):
    written, migrated = dump_both_schemas(postgres, schema, get_schema_path(schema))
    assert written == migrated, "Run `make schema`."


@pytest.mark.parametrize(
    "statement",
    [
        "ALTER TABLE billonce.waivers ALTER reason DROP NOT NULL",
        "DROP TRIGGER keep_records ON billonce.billing_records",
        "CREATE OR REPLACE FUNCTION billonce.check_move() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN RETURN NEW; END'",
    ],
    ids=["column", "trigger", "function"],
)
def test_a_migration_that_the_file_lacks_is_noticed(postgres, tmp_path, statement):
    migrations = shutil.copytree(LEDGER.migrations, tmp_path / "migrations")
    (migrations / "999_later.sql").write_text(statement)
    later = replace(LEDGER, migrations=migrations)
    written, migrated = dump_both_schemas(postgres, later, get_schema_path(LEDGER))
    assert written != migrated
