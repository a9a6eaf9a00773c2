"""The events that the functions take. `docs/stack.md` shows each."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StrictBool, ValidationError

from billonce.model.errors import BadInput, BillonceError, NeedsMoreTime
from billonce.settings import PeriodText

Text = Annotated[str, Field(min_length=1, max_length=2048, pattern=r"^[^\x00]*$")]


class Event(BaseModel):
    # Reject unknown fields: a misspelled `customer_id` would bill every customer, and a misspelled
    # `live` would bill in live mode.
    model_config = ConfigDict(extra="forbid", frozen=True)


class ScheduleEvent(Event):
    trigger: Literal["schedule"]
    scheduled_time: AwareDatetime


class SweepEvent(Event):
    trigger: Literal["sweep"]
    # `billonce sweep` sets these. It polls Stripe even if that is not due.
    poll: StrictBool = False
    actor: Text = "sweep"
    live: StrictBool = True


class ManualEvent(Event):
    period: PeriodText
    actor: Text = "manual"
    live: StrictBool = True
    customer_id: Text | None = None


class WebhookMessage(Event):
    trigger: Literal["webhook"]
    # The message represents every webhook received before `as_of`.
    as_of: AwareDatetime


class ContinuationMessage(Event):
    trigger: Literal["continuation"]
    period: PeriodText
    hops: int = Field(ge=1)
    actor: Text = "continuation"
    live: StrictBool = True


class AdminEvent(Event):
    command: Text
    arguments: dict[str, Any] = {}
    actor: Text


class MintEvent(Event):
    action: Literal["mint"]
    period: PeriodText
    namespace: Text
    label: Text
    lifetime_seconds: float = Field(gt=0, lt=1e9)


class RevokeEvent(Event):
    action: Literal["revoke"]
    key_id: Text


class PruneEvent(Event):
    action: Literal["prune"]


def parse_event[Shape: BaseModel](model: type[Shape], event: object) -> Shape:
    if not isinstance(event, dict):
        raise BadInput("The event must be a JSON object.")
    try:
        return model.model_validate(event)
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        field = str(first_error["loc"][0] if first_error["loc"] else "content")[:40]
        detail = first_error["msg"].removeprefix("Value error, ")
        raise BadInput(f"The event's {field!r} is not valid: {detail}.") from None


def build_error_response(error: BillonceError) -> dict[str, Any]:
    retry_fields = {"call_again": True} if isinstance(error, NeedsMoreTime) else {}
    return {"error": {"message": str(error), "exit_status": error.exit_status, **retry_fields}}
