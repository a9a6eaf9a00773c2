import pytest

from tests.invoicing import use_lines_and_terms, watch_duplicate_collections


@pytest.fixture
def environment(environment):
    """Every test here also fails if a bill ever has two ways to be paid."""
    doubled = watch_duplicate_collections(environment)
    yield use_lines_and_terms(environment)
    assert not doubled
