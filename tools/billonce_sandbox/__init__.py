"""Local Postgres, and simulators of the external services: Stripe and Monte Carlo."""
