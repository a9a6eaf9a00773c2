"""Snowflake and BigQuery. A vendor's client is imported only when its warehouse is read."""
