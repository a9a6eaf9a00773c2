"""Requests to a private proxy and its responses, as Lambda invoke payloads."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

# An invoke lasts as long as its slowest call, so calls that wait for a bank are batched separately.
# With the billing function, that is seven of a new account's ten concurrent executions.
SLOW_INVOKES, QUICK_INVOKES = 5, 1
MAX_CALLS = 64
# Lambda's payload limit is 6 MB in each direction.
MAX_BYTES = 5_000_000


class _Part(BaseModel):
    # A call's headers hold a vault key.
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


class ForwardedCall(_Part):
    method: str
    path: str
    query: str
    headers: dict[str, str] = Field(repr=False)
    body: str


class ForwardedReply(_Part):
    status: int
    headers: dict[str, str]
    body: str = Field(repr=False)


class ForwardEvent(_Part):
    action: Literal["forward"] = "forward"
    calls: list[ForwardedCall] = Field(min_length=1, max_length=MAX_CALLS)


class Forwarded(_Part):
    """In the order of the calls."""

    replies: list[ForwardedReply]
