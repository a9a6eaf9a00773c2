"""Monte Carlo: alerts, circuit breakers and webhooks. No imports, to keep cold starts fast."""
