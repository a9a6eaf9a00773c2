import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from billonce_cli.report import write_report
from tests.environment import PERIOD
from tests.explain.seed_data import HOSTILE_IDS, build_executor, insert_failed_records

pytestmark = pytest.mark.toolchain


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is not on the PATH. Run `make chromium`."
    with sync_playwright() as playwright:
        # No name resolves, so not even the browser's own services are reached.
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND"
        yield playwright.chromium.launch(executable_path=chromium, args=[no_names])


@pytest.fixture
def open_report(browser, environment, tmp_path):
    """Also checks that the page asks for nothing but itself, and logs no error."""
    path, page = tmp_path / "report.html", browser.new_page()
    requests, trouble = [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(str(what)))

    def open_report():
        write_report(build_executor(environment), PERIOD, path)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert (requests, trouble) == ([path.as_uri()], [])


def test_the_page_is_drawn_and_its_exceptions_are_searched(eventful, open_report):
    page = open_report()
    customers = page.locator("#rows td:first-child")

    expect(page.locator("#usd svg")).to_be_visible()
    expect(page.locator("#jpy dd").first).to_have_text("¥80")
    expect(page.locator("#timeline")).to_contain_text("<b>Volume</b> anomaly")
    assert set(HOSTILE_IDS) <= set(customers.all_text_contents())

    page.fill("#search", "FUNDS insufficient")
    expect(customers).to_have_text(["soft"])
    page.select_option("#kind", "Duplicate")
    expect(page.locator("#shown")).to_have_text("Nothing matches.")
    page.fill("#search", "")
    expect(customers).to_have_text(["paid"])

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("() => document.documentElement.scrollWidth") == 375


def test_100_000_exceptions_are_all_searched_but_few_are_drawn(billed, open_report):
    insert_failed_records(billed, 100_000)
    page = open_report()
    expect(page.locator("#shown")).to_have_text("Showing 50 of 100,000.")
    page.click("#more")
    expect(page.locator("#rows tr")).to_have_count(100)
    page.fill("#search", "many12345")
    expect(page.locator("#rows td:first-child")).to_have_text(["many12345"])


def test_any_customer_is_found_by_any_id_with_lines_credits_and_payment(environment, open_report):
    rename = "UPDATE usage_events_daily SET customer_id = 'Søren Müller' WHERE customer_id = 'sm'"
    environment.add_approved_usage({"sm": 4000}, "2026-10")
    environment.execute_sql(rename)
    environment.run_billing("2026-10")
    environment.run_command(
        "adjust", customer_id="Søren Müller", amount_cents=-500, reason="Outage"
    )
    environment.add_approved_usage({"sm": 4900, "bob": 700})
    environment.execute_sql(rename)
    environment.run_billing()
    record, page = environment.read_record("Søren Müller"), open_report()
    expect(page.locator("#shown")).to_have_text("None.")

    for words in ("soren MULLER", record.stripe_customer_id, record.intent_id, record.charge_id):
        page.fill("#search", words)
        expect(page.locator("#rows td:first-child")).to_have_text(["Søren Müller"])
    entries = page.locator("#rows .entry")
    expect(entries).to_contain_text(["Usage$49.00", "Outage-$5.00", "Payment2026-12-01"])
    expect(entries.first).to_be_visible()


def test_the_filter_for_a_person_survives_leaving_the_page(eventful, open_report):
    page = open_report()
    kinds = page.locator("#rows .kind")
    expect(kinds).to_contain_text(["Declined"])
    page.select_option("#kind", "person")
    waiting = kinds.all_text_contents()
    assert "Failed" in waiting and "Declined" not in waiting

    other = page.context.browser.new_page()
    other.goto(page.url)
    other.goto("about:blank")
    other.go_back()
    expect(other.locator("#kind")).to_have_value("person")
    expect(other.locator("#rows .kind")).to_have_text(waiting)
    other.close()


CUT_OFF = """() => [...document.querySelectorAll('main :is(td, th, dd, li, code)')].filter(each =>
    each.getBoundingClientRect().right > innerWidth + 1 || each.scrollWidth > each.clientWidth + 1
).map(each => each.textContent)"""


def test_printing_gives_every_match_and_names_the_filter(billed, open_report):
    insert_failed_records(billed, 75)
    page = open_report()
    page.select_option("#kind", "Failed")
    page.evaluate(
        "() => addEventListener('beforeprint', () => window.printed = byId('rows').rows.length)"
    )

    document = page.pdf(prefer_css_page_size=True)

    assert page.evaluate("() => window.printed") == 75
    assert re.search(rb"/MediaBox \[0 0 59[45][.\d]* 84[12]", document)
    expect(page.locator("#rows tr")).to_have_count(50)
    page.emulate_media(media="print")
    # A4, less its margins.
    page.set_viewport_size({"width": 688, "height": 1000})
    expect(page.get_by_text("Filtered by: Failed (75)")).to_be_visible()
    assert page.evaluate(CUT_OFF) == []


def test_a_phone_in_dark_mode_shows_every_reason_and_amount(eventful, open_report):
    page = open_report()
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(CUT_OFF) == []

    def measure_brightness(selector, style):
        colour = page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{style}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    assert measure_brightness("#exceptions", "backgroundColor") < 60
    assert (
        min(
            measure_brightness("#rows td", "color"),
            measure_brightness("#usd svg .axis text", "fill"),
        )
        > 160
    )
