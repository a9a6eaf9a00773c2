from tests.billing.invoices.conftest import environment

__all__ = ["environment"]
