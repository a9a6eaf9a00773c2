import pytest

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage import open_usage, readiness

NOVEMBER = Period(2026, 11)


@pytest.fixture(params=["autocommit", "in a transaction", "in another database"])
def not_ready(request, database, ledger_url):
    def get_not_ready_reason(query):
        url = ledger_url if request.param == "in another database" else None
        borrow = database.connection if request.param == "autocommit" else database.transaction
        with borrow() as connection:
            source = open_usage("usage", database_url=url, readiness_query=query)
            reason = source.check_readiness(connection, NOVEMBER)
            # Whatever happened, the ledger's connection can still write.
            connection.cursor().execute("CREATE TEMP TABLE scratch (); DROP TABLE scratch")
            assert connection.autocommit == (request.param == "autocommit")
            return reason

    return get_not_ready_reason


@pytest.mark.parametrize(
    "query",
    [
        None,
        "SELECT date '2026-11-30';",
        "SELECT timestamp '2026-12-01 00:00' WHERE 'a' LIKE '%' -- a comment",
        "SELECT timestamptz '2026-11-30 19:00-05'",
    ],
)
def test_ready(not_ready, query):
    assert not_ready(query) is None


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT date '2026-11-29'", "loaded through 2026-11-29"),
        ("SELECT timestamptz '2026-12-01 00:59+01'", "loaded through 2026-11-30 23:59"),
        ("SELECT NULL::date", "no usage is loaded"),
        ("SELECT now() WHERE false", "no usage is loaded"),
        ("SELECT true", "one date or timestamp"),
        ("SELECT '2027-01-01'", "one date or timestamp"),
        ("SELECT date 'infinity'", "one date or timestamp"),
        ("SELECT date '2027-01-01', 1", "one date or timestamp"),
        ("SELECT date '2027-01-01' FROM generate_series(1, 2)", "one date or timestamp"),
        ("SELECT max(day) FROM absent", 'relation "absent" does not exist'),
    ],
)
def test_anything_else_is_a_reason_to_wait(not_ready, query, reason):
    assert reason in not_ready(query)


def test_the_query_cannot_write(not_ready, execute):
    execute("CREATE SEQUENCE counter")
    assert "read-only" in not_ready("SELECT date '2027-01-01' + nextval('counter')::int")
    assert "failed" in not_ready("SELECT now(); COMMIT; DROP SEQUENCE counter")
    assert execute("SELECT is_called FROM counter") == [(False,)]


def test_a_slow_query_is_given_up(not_ready, monkeypatch):
    monkeypatch.setattr(readiness, "_TIMEOUT", "100ms")
    assert "timeout" in not_ready("SELECT date '2027-01-01' FROM pg_sleep(30)")


def test_check_finds_a_broken_query(database, tmp_path):
    source = open_usage(f"{tmp_path}/{{period}}", readiness_query="SELECT 1")
    with pytest.raises(BadInput, match="readiness query"), database.connection() as connection:
        source.check_readable(connection, NOVEMBER)
