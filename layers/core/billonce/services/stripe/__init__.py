"""Stripe, through the official SDK and a vault key.

Four modules control request timing, and a fifth only reports:

- `pacer` spaces the start of each payment, and of each page of a list;
- `rate_limit_queues` queues single requests, per endpoint and for the account;
- `adaptive_rate_limiter` estimates the rate of one such queue from Stripe's 429s;
- `request_scheduler` passes one request through the pacer and the queues, and reports a 429 to one
  of them;
- `throttling` counts throttled calls for the run's warnings.
"""
