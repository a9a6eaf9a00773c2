from datetime import timedelta


def test_a_short_lookback_still_follows_an_alert_that_has_blocked(mc, watching, clock):
    blocked, _unseen = mc.open_alert(), mc.open_alert()
    clock.advance(days=100)
    mc.set_max_lookback(days=61)
    monitor = watching(lookback=timedelta(days=58))
    alerts = monitor.list_alerts(clock() - timedelta(days=180), [blocked])
    assert [(alert.id, alert.is_open) for alert in alerts] == [(blocked, True)]
