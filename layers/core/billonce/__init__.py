"""Usage in, Stripe payments out, once per customer per month."""
