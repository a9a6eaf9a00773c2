"""Invoices, net terms and external bills, through the two steps."""

import json

import pytest

from tests.invoicing import get_line_amounts, list_issued_invoices, watch_duplicate_collections


@pytest.fixture
def pipeline(pipeline, environment):
    doubled = watch_duplicate_collections(environment)
    pipeline.env["BILLONCE_TERMS_COLUMN"] = "terms"
    yield pipeline
    assert not doubled


def put_usage(pipeline, terms, method="ok", country="DE"):
    """`terms` maps customers to their terms. Each owes $100."""
    pipeline.put(dict.fromkeys(terms, 10_000))
    for name, word in terms.items():
        pipeline.put_datum(name, name, 10_000, terms=word)
        pipeline.environment.stripe.add_customer(f"cus_{name}", method)
        pipeline.environment.stripe.set_email(f"cus_{name}", f"{name}@example.com")
        pipeline.environment.stripe.set_address(f"cus_{name}", country)


def get_result_statuses(job):
    return {name: result["status"] for name, result in job.results.items()}


def test_each_customer_is_collected_once_on_their_own_terms(pipeline, environment):
    put_usage(pipeline, {"a": None, "b": "invoice", "c": "Net 30", "d": "external", "e": "wire"})
    for _ in range(2):
        job = pipeline.run()
        assert get_result_statuses(job) == {
            "a": "paid", "b": "paid", "c": "invoiced", "d": "external", "e": "held",
        }  # fmt: skip
        assert job.exits == {"a": [0], "b": [0], "c": [0], "d": [0], "e": [3]}
    assert sorted(payment.customer for payment in environment.stripe.payments()) == [
        "cus_a",
        "cus_b",
    ]
    assert not [each for each in environment.stripe.requests if each.customer in ("cus_d", "cus_e")]
    [sent] = list_issued_invoices(environment, "c")
    result = job.results["c"]
    assert (result["terms"], result["invoice_id"]) == ("net30", sent.id)
    assert (result["invoice_number"], sent.times_sent) == (sent.number, 1)
    assert "https://" not in job.log + json.dumps(job.results)

    environment.stripe.pay_hosted(sent.id)
    assert get_result_statuses(pipeline.run())["c"] == "paid"
    assert environment.list_payment_amounts("cus_c") == [10_000]


def test_workers_with_a_line_each_make_one_invoice(pipeline, environment):
    pipeline.env |= {"BILLONCE_LINE_COLUMNS": "product", "BILLONCE_COLLECTION": "invoice"}
    pipeline.put({"a": 6000})
    for path, product, cents in (("a", "API", 4900), ("b", "Storage", 1200), ("c", "Credit", -100)):
        pipeline.put_datum(path, "a", cents, product=product, terms=None)
    job = pipeline.run(workers=3)
    assert set(get_result_statuses(job).values()) == {"paid"}
    assert not any(result["datum_differs"] for result in job.results.values())
    [invoice] = environment.stripe.list_invoices()
    assert sorted(get_line_amounts(invoice).values()) == [-100, 1200, 4900]
    assert environment.list_payment_amounts("cus_a") == [6000]


def test_tax_and_the_fallback_need_setting_only_on_the_prepare_step(pipeline, environment):
    environment.stripe.set_tax({"DE": 19})
    put_usage(pipeline, {"a": "invoice", "b": "charge", "c": "invoice"})
    environment.stripe.set_method("cus_b", "authentication_required")
    environment.stripe.set_address("cus_c", None)
    plain = dict(pipeline.env)
    pipeline.env |= {"BILLONCE_AUTOMATIC_TAX": "true", "BILLONCE_FALLBACK": "net7"}
    prepared = pipeline.prepare()
    pipeline.env = plain
    job = pipeline.charge(prepared)
    assert (get_result_statuses(job), job.errors) == (
        {"a": "paid", "b": "invoiced", "c": "held"},
        {"c": "holds"},
    )
    assert [each.total for each in environment.stripe.list_invoices()] == [11_900, 11_900]
    assert (job.results["a"]["tax_cents"], job.results["b"]["terms"]) == (1900, "net7")


def test_tax_that_is_set_only_on_the_charge_step_is_refused(pipeline, environment):
    put_usage(pipeline, {"a": "invoice"})
    prepared = pipeline.prepare()
    pipeline.env["BILLONCE_AUTOMATIC_TAX"] = "true"
    job = pipeline.charge(prepared)
    assert job.failed and "BILLONCE_AUTOMATIC_TAX differs" in job.log
    assert environment.stripe.list_invoices() == []


def test_a_job_file_of_an_earlier_version_leaves_the_worker_its_own_settings(pipeline, environment):
    put_usage(pipeline, {"a": "charge"}, method=None)
    prepared = pipeline.prepare()
    file = prepared.output / "job.json"
    document = json.loads(file.read_text())
    del document["invoicing"]
    file.write_text(json.dumps(document))
    pipeline.env["BILLONCE_FALLBACK"] = "net7"
    assert get_result_statuses(pipeline.charge(prepared)) == {"a": "invoiced"}


@pytest.mark.parametrize(
    ("terms", "step"),
    [
        *(("invoice", step) for step in ("create", "add_lines", "finalize", "pay")),
        *(("net30", step) for step in ("finalize", "send")),
    ],
)
def test_a_worker_that_is_killed_is_followed_by_one_that_finishes(
    pipeline, environment, terms, step
):
    put_usage(pipeline, {"a": terms})
    prepared, watch = pipeline.prepare(), environment.stripe.after_request

    def kill_once(request):
        watch(request)
        if (
            request.operation == f"invoice.{step}"
            and len(environment.list_requests(request.operation)) == 1
        ):
            pipeline.kill("a")

    environment.stripe.after_request = kill_once
    job = pipeline.charge(prepared)
    assert job.exits["a"][0] < 0 and job.exits["a"][-1] == 0
    [invoice] = list_issued_invoices(environment, "a")
    assert get_line_amounts(invoice) == {"Usage (2026-11)": 10_000}
    if terms == "invoice":
        assert (get_result_statuses(job), environment.list_payment_amounts("cus_a")) == (
            {"a": "paid"},
            [10_000],
        )
    else:
        assert (get_result_statuses(job), environment.stripe.list_charges()) == (
            {"a": "invoiced"},
            [],
        )
        assert invoice.times_sent == 1
