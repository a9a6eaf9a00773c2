"""Listing events. Each module emits those of its own objects."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.wire import Json, build_not_found_error, render_list

_RETENTION_SECONDS = 30 * 86_400


def list_events(account: Account, params: Json) -> Json:
    """Assumed: an event older than `_RETENTION_SECONDS` is not a valid cursor."""
    oldest = int(account.now) - _RETENTION_SECONDS
    for name in ("starting_after", "ending_before"):
        if name in params and account.events.get(params[name], name).created < oldest:
            raise build_not_found_error("event", params[name], name)
    bounds = params.get("created", {})
    params = {**params, "created": {**bounds, "gte": max(bounds.get("gte", oldest), oldest)}}
    if "types" in params:
        events, has_more = account.events.get_page_matching_any("type", params["types"], params)
    else:
        events, has_more = account.events.get_page(params)
    return render_list("/v1/events", [account.render(each) for each in events], has_more)
