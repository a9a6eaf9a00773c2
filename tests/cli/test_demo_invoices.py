"""The demo's invoice scenario."""

from billonce_cli.demo import invoices
from billonce_cli.demo.printer import DemoPrinter
from billonce_cli.output import create_console


def test_it_shows_lines_with_tax_net_terms_and_a_recovery(month, capsys):
    outcome = invoices.run_invoice_demo(DemoPrinter(create_console()), month)
    assert outcome.ok
    assert outcome.taken == {
        "cus_AlderTools": [100_674], "cus_BasaltRail": [], "cus_CedarGames": [14_280],
    }  # fmt: skip
    shown = " ".join(capsys.readouterr().out.split())
    assert f"Seats, quantity 12 ({month}) €180.00" in shown
    assert "VAT, by Stripe Tax €160.74 Total, paid €1,006.74" in shown
    assert "basalt-rail is on net30" in shown
    assert "failed: authentication_required" in shown and "complete: 2 paid, 1 invoiced" in shown


def test_invoices_without_their_tax_fail_it(month, monkeypatch):
    monkeypatch.setitem(invoices._SETTINGS, "BILLONCE_AUTOMATIC_TAX", "false")
    assert not invoices.run_invoice_demo(DemoPrinter(create_console()), month).ok
