import json
from urllib.parse import quote

import pytest

from billonce.model.tags import Tags
from tests.vault.test_forwarding import StubUpstream, send_request

PRIVATE = "YrKJUKribcBjcG8HVhfZluoGH"
SECRETS = [f"{owner}_secret_{PRIVATE}" for owner in ("pi_3Abc", "seti_1Abc", "src_client")]
URL = "https://hooks.stripe.com/3d_secure_2/hosted?client_secret={}&source=x"
SPELLINGS = {
    "alone": lambda secret: secret,
    "in a sentence": lambda secret: f"No intent has the secret\n{secret}.",
    "in a URL": URL.format,
    "in a URL in a URL": lambda secret: quote(URL.format(secret)),
    "encoded twice": lambda secret: quote(quote(URL.format(secret))),
    "with encoded underscores": lambda secret: URL.format(secret.replace("_", "%5F")),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_secret_is_removed_wherever_it_stands_and_the_rest_is_kept(rig, caller, spell):
    def build_response_bodies(text):
        held = {"id": "pi_3Abc", "next_action": {"redirect_to_url": {"url": text}}}
        return [held, {"data": [held, held]}, {"error": {"message": text, "setup_intent": held}}]

    for secret in SECRETS:
        for sent, kept in zip(
            build_response_bodies(spell(secret)),
            build_response_bodies(spell("removed")),
            strict=True,
        ):
            for body in (json.dumps(sent), json.dumps(sent).replace("=", "\\u003d")):
                reply = send_request(rig, caller, StubUpstream(200, body.encode()))
                assert json.loads(reply.body) == kept


def test_an_intent_that_waits_for_its_customer_shows_no_secret(rig, caller):
    method = rig.stripe.add_customer("cus_3ds", "authentication_required")
    intent = caller.create(100, customer="cus_3ds")
    at_stripe = rig.direct.payment_intents.confirm(
        intent.id, {"payment_method": method, "return_url": "https://example.com/paid"}
    )
    assert at_stripe.client_secret in at_stripe.next_action.redirect_to_url.url
    for reply in (caller.v1.payment_intents.retrieve(intent.id), caller.v1.payment_intents.list()):
        assert "redirect_to_url" in reply.last_response.body
        assert at_stripe.client_secret not in reply.last_response.body


def test_a_mandate_is_found_and_sent_and_its_setup_intent_shows_no_secret(rig, caller):
    method = rig.stripe.add_customer("cus_ca", "bank_debit", kind="acss_debit")
    rig.stripe.add_mandate(method)
    query = {"customer": "cus_ca", "payment_method": method, "limit": 10}
    assert rig.direct.setup_intents.list(query).data[0].client_secret
    [setup] = caller.v1.setup_intents.list(query).data
    assert setup.client_secret is None
    parameters = {"payment_method": method, "mandate": setup.mandate, "off_session": True}
    intent = caller.create(100, customer="cus_ca")
    assert caller.v1.payment_intents.confirm(intent.id, parameters).status == "processing"


def test_a_users_id_that_resembles_a_secret_comes_back_unchanged(caller):
    for customer_id in ("api_top_secret_1", "top_secret_co", "pi_secret"):
        tags = Tags(customer_id, caller.period, caller.namespace).as_metadata()
        assert caller.create(100, metadata=tags).metadata.to_dict() == tags
