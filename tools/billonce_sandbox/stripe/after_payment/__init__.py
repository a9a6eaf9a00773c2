"""Post-payment objects: refunds, disputes, credit notes, payment records and events."""
