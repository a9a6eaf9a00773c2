"""The SELECTs that read a Postgres table, built for the types of its columns.

SQL rejects no row. As a fast path in the ledger's database, it copies the rows that the row rules
would not change, which is nearly all. Any other row is passed to those rules, as JSON in `problem`.
tests/usage/test_shortcut.py checks that both paths give the same result.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from psycopg2.sql import SQL, Composable, Identifier, Literal

from billonce.model.lines import LINE_VALUE_END, UNNAMED_LINE
from billonce.model.money import DEFAULT_CURRENCY
from billonce.model.period import Period
from billonce.services.usage.columns import (
    AMOUNT,
    CURRENCY,
    CUSTOMER,
    DESCRIPTION,
    FIRST_LINE,
    PERIOD,
    QUANTITY,
    STRIPE_CUSTOMER,
    TERMS,
)
from billonce.services.usage.currencies import SPELLINGS
from billonce.services.usage.dates import SURE_DATE, compute_zone_boundaries
from billonce.services.usage.values import (
    MAXIMUM_DESCRIPTION_LENGTH,
    MAXIMUM_ID_LENGTH,
    MAXIMUM_QUANTITY_DIGITS,
    NO_ID_MARKERS,
    NULL_MARKERS,
    REAL_EXACT_BELOW,
)

_INTEGERS = ("smallint", "integer", "bigint")
_ZONED = "timestamp with time zone"
_TIMESTAMPS = ("timestamp without time zone", _ZONED)
_TIMES = ("date", *_TIMESTAMPS)
# The whole numbers that each type is sure to hold exactly lie below these.
_EXACT_BELOW = {"numeric": 10**18, "double precision": 2**53, "real": REAL_EXACT_BELOW}
_MIDNIGHT_SUFFIXES = ("", " 00:00:00", "T00:00:00", "T00:00:00Z")
# `billonce.unusual_row` records that such a row exists, which saves a scan when none does.
_SELECT = """
    SELECT {customer}, {stripe_customer}, {period_value}, {amount}, {currency},
           CASE WHEN {plain} THEN NULL
                ELSE set_config('billonce.unusual_row', json_build_array({cells})::text, true) END,
           {rest}
    FROM {table} WHERE {row_filter}
"""
# quote_ident adds quotes unless all is [a-z0-9_], in a third of the time that a regex takes.
_PLAIN_STRIPE_CUSTOMER = (
    "{t} LIKE 'cus!__%' ESCAPE '!' AND octet_length({t}) <= {limit}"
    " AND octet_length(quote_ident(lower({t}))) = octet_length({t})"
)
# Missing, or visible ASCII with single spaces inside.
_PLAIN_WORDS = (
    "({0} IS NULL OR {0} !~ '[^ -~]|^ | $|  ' AND octet_length({0}) <= {1} AND {0} NOT IN {2})"
)


@dataclass(frozen=True)
class Column:
    name: str
    type_name: str

    def format_sql(self, template: str, **parts: object) -> Composable:
        """`{c}` is the column, `{t}` its text and `{utc}` its time in UTC."""
        column = Identifier(self.name)
        zoned = self.type_name == _ZONED
        return SQL(template).format(
            c=column,
            t=SQL('({}::text COLLATE "C")').format(column),
            utc=SQL("({} AT TIME ZONE 'UTC')" if zoned else "{}::timestamp").format(column),
            **{name: Literal(value) for name, value in parts.items()},
        )

    def render_text(self) -> Composable:
        """The value as a file would hold it."""
        if self.type_name in _TIMES:
            return self.format_sql("to_json({utc}) #>> '{{}}'")
        if self.type_name == "numeric":
            return self.format_sql("trim_scale({c})::text")
        if self.type_name == "real":
            return self.format_sql(
                "{t} || CASE WHEN abs({c}) >= {limit} THEN ' (inexact real)' ELSE '' END",
                limit=_EXACT_BELOW["real"],
            )
        return self.format_sql("{t}")

    def render_period_text(self) -> Composable:
        """Like `render_text`, with a `Z` suffix for a `timestamptz`."""
        if self.type_name == _ZONED:
            return self.render_text() + self.format_sql(
                " || CASE WHEN isfinite({c}) THEN 'Z' ELSE '' END"
            )
        return self.render_text()

    def render_detail_text(self) -> Composable:
        """Like `render_text`, with no time of day for a `date`."""
        if self.type_name == "date":
            return self.format_sql("to_json({c}) #>> '{{}}'")
        return self.render_text()


@dataclass(frozen=True)
class Table:
    identifier: Identifier
    columns: Mapping[int, Column]
    # All of the table's columns that the role may read.
    readable: Sequence[Column] = ()
    # If it has no currency column: those that might be one.
    other_text: Sequence[Column] = ()

    @property
    def has_decimal_amounts(self) -> bool:
        return self.columns[AMOUNT].type_name in _EXACT_BELOW

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(column.name for _, column in sorted(self.columns.items())))

    def select_nothing(self) -> Composable:
        names = SQL(", ").join(map(Identifier, self.names))
        return SQL("SELECT {} FROM {} LIMIT 0").format(names, self.identifier)

    def select_cells(self, period: Period) -> Composable:
        """The rows of `select_rows`, as a file would hold them."""
        row_filter, _, _ = _render_period(self.columns[PERIOD], period)
        return SQL("SELECT {} FROM {} WHERE {}").format(
            self._render_cells(), self.identifier, row_filter
        )

    def select_sample(self, period: Period, customer_ids: list[str], limit: int) -> Composable:
        """These customers' cells, and a digest of each readable column."""
        row_filter, _, _ = _render_period(self.columns[PERIOD], period)
        return SQL(
            "SELECT ARRAY[{}], ARRAY[{}] FROM {} WHERE ({}) AND btrim({}) = ANY({}) LIMIT {}"
        ).format(
            self._render_cells(),
            SQL(", ").join(column.format_sql("md5(nullif({t}, ''))") for column in self.readable),
            self.identifier,
            row_filter,
            self.columns[CUSTOMER].render_text(),
            Literal(customer_ids),
            Literal(limit),
        )

    def count_currencies(self, period: Period) -> Composable:
        """For each of `other_text`, how many values are currencies, and how many there are."""
        row_filter, _, _ = _render_period(self.columns[PERIOD], period)
        counts = SQL(", ").join(
            column.format_sql(
                "ARRAY[count(*) FILTER (WHERE btrim({t}) = ANY({spellings})),"
                " count(*) FILTER (WHERE btrim({t}) NOT IN {nulls})]",
                spellings=sorted(SPELLINGS),
                nulls=NULL_MARKERS,
            )
            for column in self.other_text
        )
        return SQL("SELECT {} FROM {} WHERE {}").format(counts, self.identifier, row_filter)

    def select_has_integer_amount(self, period: Period) -> Composable:
        """Checks the first 1,000 rows. An unconstrained `numeric` keeps each value's scale."""
        row_filter, _, _ = _render_period(self.columns[PERIOD], period)
        scale = SQL("scale({})").format(Identifier(self.columns[AMOUNT].name))
        return SQL("SELECT 0 IN (SELECT {} FROM {} WHERE {} LIMIT 1000)").format(
            scale, self.identifier, row_filter
        )

    def select_period_values(self) -> Composable:
        column = self.columns[PERIOD]
        value = (
            column.format_sql("to_json({utc}::date) #>> '{{}}'")
            if column.type_name in _TIMES
            else None
        )
        return SQL("SELECT DISTINCT {} FROM {}").format(
            value or column.render_text(), self.identifier
        )

    def select_rows(self, period: Period) -> Composable:
        """Rows in the shape of `usage_rows`."""
        customer, stripe_customer = self.columns[CUSTOMER], self.columns[STRIPE_CUSTOMER]
        row_filter, period_value, plain_period = _render_period(self.columns[PERIOD], period)
        amount, plain_amount = _render_amount(self.columns[AMOUNT])
        currency, plain_currency = _render_currency(self.columns.get(CURRENCY))
        details, plain_details = self._render_details(period_value)
        plain = [
            _render_plain_customer_test(customer),
            stripe_customer.format_sql(_PLAIN_STRIPE_CUSTOMER, limit=MAXIMUM_ID_LENGTH),
            plain_period,
            plain_amount,
            plain_currency,
            *plain_details,
        ]
        return SQL(_SELECT).format(
            customer=customer.render_text(),
            stripe_customer=stripe_customer.render_text(),
            period_value=period_value,
            amount=amount,
            currency=currency,
            rest=SQL(", ").join([SQL("NULL"), *details]),
            cells=self._render_cells(),
            plain=SQL("({})").format(SQL(" AND ").join(plain)),
            table=self.identifier,
            row_filter=row_filter,
        )

    def _render_cells(self) -> Composable:
        cells: list[Composable] = [SQL("NULL")] * (max(CURRENCY, *self.columns) + 1)
        for index, column in self.columns.items():
            cells[index] = column.render_text() if index < TERMS else column.render_detail_text()
        cells[PERIOD] = self.columns[PERIOD].render_period_text()
        return SQL(", ").join(cells)

    def _render_details(
        self, period_value: Composable
    ) -> tuple[list[Composable], list[Composable]]:
        """The fields of `Details`, and the tests of whether Python would make the same of them."""
        if max(self.columns) < TERMS:
            return [], []
        plain: list[Composable] = []

        def render_detail(index: int, limit: int = MAXIMUM_ID_LENGTH) -> Composable:
            column = self.columns.get(index)
            if column is None:
                return SQL("NULL::text")
            if index >= FIRST_LINE and column == self.columns[PERIOD]:
                return period_value
            text = SQL("nullif(({}) COLLATE \"C\", '')").format(column.render_detail_text())
            if column.type_name not in (*_INTEGERS, *_TIMES, "uuid"):
                plain.append(SQL(_PLAIN_WORDS).format(text, Literal(limit), Literal(NULL_MARKERS)))
            return text

        terms = SQL("lower(replace({}, ' ', ''))").format(render_detail(TERMS))
        line = [render_detail(index) for index in sorted(self.columns) if index >= FIRST_LINE]
        if not line:
            return [terms], plain
        key = SQL("concat({})").format(
            SQL(", ").join(part for value in line for part in (value, Literal(LINE_VALUE_END)))
        )
        description = SQL("coalesce({}, {}, {})").format(
            render_detail(DESCRIPTION, MAXIMUM_DESCRIPTION_LENGTH), line[0], Literal(UNNAMED_LINE)
        )
        quantity, plain_quantity = _render_quantity(self.columns.get(QUANTITY))
        return [terms, key, description, quantity], [*plain, plain_quantity]


def _render_plain_customer_test(column: Column) -> Composable:
    if column.type_name in (*_INTEGERS, "uuid"):
        return column.format_sql("{c} IS NOT NULL")
    # Visible ASCII, but for the # of a spreadsheet's error and the + of a rounded number.
    return SQL(
        "({text}) COLLATE \"C\" !~ '[^!$-*,-~]' AND octet_length({text}) <= {limit}"
        " AND ({text}) NOT IN {nulls}"
    ).format(
        text=column.render_text(),
        limit=Literal(MAXIMUM_ID_LENGTH),
        nulls=Literal(NULL_MARKERS + NO_ID_MARKERS),
    )


def _render_amount(column: Column) -> tuple[Composable, Composable]:
    """The amount, and the test of whether it is exact."""
    if column.type_name in _INTEGERS:
        return column.format_sql("{c}::bigint"), column.format_sql("{c} IS NOT NULL")
    if column.type_name in _EXACT_BELOW:
        amount = column.format_sql(
            "CASE WHEN abs({c}) < {limit} THEN {c}::bigint END",
            limit=_EXACT_BELOW[column.type_name],
        )
        return amount, column.format_sql("{c} = ") + amount
    plain = column.format_sql("{t} ~ '^[0-9]+$' AND octet_length({t}) <= 18")
    return SQL("CASE WHEN {} THEN {} END").format(plain, column.format_sql("{t}::bigint")), plain


def _render_quantity(column: Column | None) -> tuple[Composable, Composable]:
    if column is None:
        return SQL("NULL::numeric"), SQL("true")
    if column.type_name in _INTEGERS:
        return column.format_sql("{c}::numeric"), SQL("true")
    plain = SQL(
        "({0}) COLLATE \"C\" ~ '^-?[0-9]+([.][0-9]+)?$' AND octet_length({0}) <= {1}"
    ).format(column.render_text(), Literal(MAXIMUM_QUANTITY_DIGITS))
    return (
        SQL("CASE WHEN {} THEN ({})::numeric END").format(plain, column.render_text()),
        SQL("({} OR {})").format(column.format_sql("{c} IS NULL"), plain),
    )


def _render_currency(column: Column | None) -> tuple[Composable, Composable]:
    if column is None:
        return SQL("NULL::text"), SQL("true")
    return (
        column.format_sql(
            "CASE WHEN {t} = {default} THEN {default} ELSE lower({t}) END",
            default=DEFAULT_CURRENCY,
        ),
        column.format_sql(
            "({c} IS NULL OR {t} = {default} OR {t} ~ '^[A-Za-z]{{3}}$')", default=DEFAULT_CURRENCY
        ),
    )


def _render_period(column: Column, period: Period) -> tuple[Composable, Composable, Composable]:
    """Which rows to read, their period value, and the test of whether that value is right."""
    days = [(period.start + timedelta(days=day)).date().isoformat() for day in range(period.days)]
    if column.type_name not in _TIMES:
        months = (str(period), str(period).replace("-", ""))
        spellings = (*months, *(day + midnight for midnight in _MIDNIGHT_SUFFIXES for day in days))
        plain = column.format_sql(
            "({t} = {month} OR {t} IN {all})", month=str(period), all=spellings
        )
        return (
            SQL("{} OR {}").format(
                plain, column.format_sql("{c} IS NULL OR {t} !~ {sure}", sure=SURE_DATE)
            ),
            column.format_sql(
                "CASE WHEN octet_length({t}) <= 7 THEN {month} ELSE left({t}, 10) END",
                month=str(period),
            ),
            plain,
        )
    # The bare column is compared with literals, which take its type, so that an index serves.
    plain = column.format_sql(
        "({c} >= {start} AND {c} < {end})",
        start=period.start.isoformat(),
        end=period.end.isoformat(),
    )
    unreadable = column.format_sql(
        "{c} IS NULL OR {c} < '2000-01-01T00:00:00+00:00' OR {c} >= '3000-01-01T00:00:00+00:00'"
    )
    value = (
        "CASE WHEN isfinite({c}) THEN ({days}::text[])[{c} - {first}::date + 1] END"
        if column.type_name == "date"
        else "CASE WHEN {utc}::time = '00:00' THEN to_char({utc}, 'YYYY-MM-DD')"
        """ ELSE to_char({utc}, 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') END"""
    )
    row_filter = plain
    if column.type_name == _ZONED:
        # In another zone, an instant of the day before or after may be of this month.
        row_filter = column.format_sql(
            "({c} > {before} AND {c} < {after} AND {c} <> {end})",
            before=(period.start - timedelta(days=1)).isoformat(),
            after=(period.end + timedelta(days=1)).isoformat(),
            end=period.end.isoformat(),
        )
    if column.type_name != "date":
        plain += column.format_sql(
            " AND date_trunc('second', {utc}) <> ALL({edges}::timestamp[])",
            edges=list(compute_zone_boundaries(period)),
        )
    return (
        SQL("{} OR {}").format(row_filter, unreadable),
        column.format_sql(value, days=days, first=days[0]),
        plain,
    )
