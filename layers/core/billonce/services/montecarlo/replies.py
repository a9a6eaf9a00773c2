"""Pydantic models of Monte Carlo's responses. A response that fails validation closes the gate."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, ValidationError
from pydantic.alias_generators import to_camel

from billonce.model.errors import GateUnavailable

_MAX_TEXT_LENGTH = 200
# These event types are not about a table's rows, so muting them hides no incident in the usage.
_NON_DATA_EVENT_TYPES = frozenset({"SCHEMA_CHANGE", "JSON_SCHEMA_CHANGE", "QUERY_RUNTIME_ANOM"})


def _convert_to_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("out of range") from None


Moment = Annotated[datetime, AfterValidator(_convert_to_utc)]


class Reply(BaseModel):
    """A field that may be null has no default, so that its absence is noticed."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)


class Edge[Node](Reply):
    node: Node


class PageInfo(Reply):
    has_next_page: StrictBool
    end_cursor: str | None


class AlertNode(Reply):
    """Status, type and priority stay text, because Monte Carlo adds values to its enums."""

    id: str
    title: str
    url: str | None
    status: str | None
    type: str
    priority: str | None
    created_time: Moment | None = None
    updated_time: Moment


class MergedNode(Reply):
    typename: Literal["MergedAlert"] = Field(alias="__typename")
    merged_into_alert_id: str | None


class AlertPage(Reply):
    edges: list[Edge[AlertNode]]
    page_info: PageInfo


class Alerts(Reply):
    page: AlertPage = Field(alias="getAlerts")


class AlertId(Reply):
    id: str


class EventNode(Reply):
    event_type: str
    created_time: Moment
    is_merged: StrictBool | None
    alert: AlertId | None


class EventPage(Reply):
    edges: list[Edge[EventNode]]
    page_info: PageInfo


class Events(Reply):
    page: EventPage = Field(alias="getEvents")


class OneAlert(Reply):
    alert: AlertNode | MergedNode | None = Field(alias="getAlert")


class TableNode(Reply):
    mcon: str = Field(min_length=1)
    is_monitored: StrictBool
    is_muted: StrictBool | None
    muted_event_types: list[str | None] | None

    @property
    def muted_data_event_types(self) -> list[str]:
        """The muted event types that concern the table's rows, including any unknown type."""
        return sorted(set(filter(None, self.muted_event_types or ())) - _NON_DATA_EVENT_TYPES)


class TablePage(Reply):
    edges: list[Edge[TableNode]]


class Tables(Reply):
    page: TablePage = Field(alias="getTables")


class StartedJobs(Reply):
    job_execution_uuids: list[str] = Field(min_length=1)


class Started(Reply):
    jobs: StartedJobs = Field(alias="triggerCircuitBreakerRuleV2")


class JobNode(Reply):
    job_execution_uuid: str
    status: str | None
    log: str | None


class Jobs(Reply):
    jobs: list[JobNode] = Field(alias="getCircuitBreakerRuleStateV2")


def sanitize_text(text: object) -> str:
    """Truncate untrusted `text` to one printable line of at most `_MAX_TEXT_LENGTH` characters."""
    head = str(text)[:_MAX_TEXT_LENGTH]
    return " ".join("".join(char if char.isprintable() else " " for char in head).split())


def get_first_error(body: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return the code and message of the first error in the GraphQL response `body`."""
    match body.get("errors"):
        case None | []:
            return None
        case [{"extensions": {"code": code}} as error, *_] | [{"code": code} as error, *_]:
            return str(code), str(error.get("message") or code)
        case [{"message": message}, *_] | message:
            return "", str(message)


def parse_reply[Model: "Reply"](model: type[Model], body: Mapping[str, Any]) -> Model:
    """Data that comes with errors may be partial, and is never used."""
    if error := get_first_error(body):
        raise GateUnavailable(f"Monte Carlo answered with an error: {sanitize_text(error[1])}")
    try:
        return model.model_validate(body.get("data"))
    except ValidationError as invalid:
        error_path = ".".join(map(str, ("data", *invalid.errors()[0]["loc"])))
    raise GateUnavailable(f"Monte Carlo's answer has an unexpected shape at {error_path}.")
