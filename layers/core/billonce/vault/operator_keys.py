"""Keys for calls that billing keys cannot make. Each allows one call; only the owner mints them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from urllib.parse import quote_plus, urlencode

from billonce.db import Database
from billonce.model.clock import Clock
from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.model.vault import VaultKey
from billonce.vault import policy
from billonce.vault.keys import generate_key, hash_key, require_names, translate_vault_errors
from billonce.vault.messages import Request, sanitize_text
from billonce.vault.schema import QUERIES, call_with_one_retry

# Covers all retries. Stripe retains an idempotency key far longer, so it executes the call once.
LIFETIME = timedelta(minutes=15)


class OperatorKeys:
    def __init__(self, database: Database, clock: Clock, *, live: bool | None) -> None:
        self._database = database
        self._clock = clock
        self._live = live

    def mint(
        self,
        period: Period,
        *,
        namespace: str,
        label: str,
        route: Sequence[str],
        parameters: Mapping[str, object],
        idempotency_key: str,
    ) -> VaultKey:
        """A key for this POST alone. `route` is the parts of its path after `/v1`.

        The period and namespace go in the log. They do not limit what the call may name.
        """
        require_names(namespace, label)
        call = _build_operator_call(route, parameters, idempotency_key)

        def insert_key() -> VaultKey:
            now = self._clock()
            key = generate_key(now + LIFETIME, {}, self._live)
            self._database.run(
                QUERIES.insert_operator_key,
                id=key.id,
                secret_hash=hash_key(key.secret.get_secret_value()),
                period=str(period),
                namespace=namespace,
                label=label,
                now=now,
                expires_at=key.expires_at,
                only_call=call.fingerprint,
            )
            return key

        with translate_vault_errors():
            return call_with_one_retry(insert_key)

    def get_approval_deadline(
        self, *, route: Sequence[str], parameters: Mapping[str, object], idempotency_key: str
    ) -> datetime | None:
        """Until when Stripe may execute this POST, if it queued it under an approval rule."""
        fingerprint = _build_operator_call(route, parameters, idempotency_key).fingerprint
        with translate_vault_errors():
            deadline: datetime | None = call_with_one_retry(
                lambda: self._database.run(QUERIES.get_approval_deadline, fingerprint=fingerprint)
            )
        return deadline


def _build_operator_call(
    route: Sequence[str], parameters: Mapping[str, object], idempotency_key: str
) -> policy.Call:
    """Build the `Call` that the proxy will parse from this request."""
    if not idempotency_key.strip():
        raise BadInput("An operator's call needs an idempotency key, or a resend would repeat it.")
    path = "/".join(["/v1", *map(quote_plus, route)])
    form = [
        field for name, value in parameters.items() for field in _flatten_form_fields(name, value)
    ]
    body = urlencode(form, errors="surrogatepass").encode()
    headers = {"content-type": policy.FORM, "idempotency-key": idempotency_key}
    try:
        call = policy.validate_request(Request("POST", path, "", headers, body), headers)
    except policy.Forbidden as error:
        raise BadInput(f"No operator key was minted. {error}") from None
    if call.action != "operate":
        raise BadInput(
            f"No operator key was minted. POST {sanitize_text(path)} takes a billing key."
        )
    return call


def _flatten_form_fields(name: str, value: object) -> Iterator[tuple[str, str]]:
    """Yield form fields, named and encoded as Stripe's SDK sends them."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten_form_fields(f"{name}[{key}]", item)
    elif value is not None:
        yield name, str(value).lower() if isinstance(value, bool) else str(value)
