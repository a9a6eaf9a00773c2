"""Reading the account's tax settings and registrations. The shapes are the SDK's."""

from billonce_sandbox.stripe.account import Account
from billonce_sandbox.stripe.listing import paginate_documents
from billonce_sandbox.stripe.objects import ADDRESS_FIELDS
from billonce_sandbox.stripe.wire import Json, render_list


def retrieve_settings(account: Account, params: Json) -> Json:
    active = account.tax.active
    office = {"address": {**dict.fromkeys(ADDRESS_FIELDS), "country": "IE"}}
    pending = {"pending": {"missing_fields": ["head_office"]}}
    return {
        "object": "tax.settings",
        "defaults": {
            "provider": "stripe",
            "tax_behavior": account.tax.behavior,
            "tax_code": "txcd_10000000" if active else None,
        },
        "head_office": office if active else None,
        "livemode": account.livemode,
        "status": "active" if active else "pending",
        "status_details": {"active": {}} if active else pending,
    }


def list_registrations(account: Account, params: Json) -> Json:
    """Every registration is active."""
    countries = account.tax.percents if params.get("status", "all") in ("active", "all") else {}
    registrations = [_render_registration(account, country) for country in countries]
    data, has_more = paginate_documents("tax.registration", registrations, params)
    return render_list("/v1/tax/registrations", data, has_more)


def _render_registration(account: Account, country: str) -> Json:
    options = (
        {"state": "NY", "type": "state_sales_tax"} if country == "US" else {"type": "standard"}
    )
    return {
        "id": f"taxreg_{country}",
        "object": "tax.registration",
        "active_from": account.tax.since,
        "country": country,
        "country_options": {country.lower(): options},
        "created": account.tax.since,
        "expires_at": None,
        "livemode": account.livemode,
        "status": "active",
    }
