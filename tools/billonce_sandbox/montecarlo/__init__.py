"""A stateful simulator of Monte Carlo's GraphQL API."""

from billonce_sandbox.montecarlo.simulator import MonteCarloSimulator

__all__ = ["MonteCarloSimulator"]
