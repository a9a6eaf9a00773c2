"""The client's queries and the simulator's schema, against the schema that pycarlo ships."""

import json
from importlib.metadata import distribution

import graphql
import pytest

from billonce.services.montecarlo import queries
from billonce.services.montecarlo.monitor import RESOLVED
from billonce_sandbox.montecarlo.simulator import load_schema

QUERIES = {
    name: text for name, text in vars(queries).items() if name[0] != "_" and isinstance(text, str)
}


@pytest.fixture(scope="module")
def real():
    raw = json.loads(distribution("pycarlo").locate_file("pycarlo/lib/schema.json").read_bytes())
    # Its enum defaults do not pass graphql-core's own check.
    return graphql.build_client_schema(raw["data"], assume_valid=True)


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_is_valid_and_uses_nothing_deprecated(real, name):
    rules = [*graphql.specified_rules, graphql.NoDeprecatedCustomRule]
    assert graphql.validate(real, graphql.parse(QUERIES[name]), rules) == []


def test_the_simulators_schema_is_a_part_of_the_real_one(real):
    for name, ours in load_schema().type_map.items():
        theirs = real.type_map[name]
        assert type(ours) is type(theirs)
        if graphql.is_enum_type(ours):
            assert ours.values.keys() <= theirs.values.keys()
        if graphql.is_union_type(ours):
            assert set(map(str, ours.types)) == set(map(str, theirs.types))
        for field_name, field in getattr(ours, "fields", {}).items():
            original = theirs.fields[field_name]
            assert str(field.type) == str(original.type), (name, field_name)
            for argument_name, argument in getattr(field, "args", {}).items():
                assert str(argument.type) == str(original.args[argument_name].type)


def test_every_real_status_is_accounted_for(real):
    statuses = set(real.type_map["AlertStatus"].values)
    assert statuses == {*RESOLVED, "ACKNOWLEDGED", "WORK_IN_PROGRESS"}
