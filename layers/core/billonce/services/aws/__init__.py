"""Secrets Manager, Lambda, SQS and SNS. This module imports nothing, to keep cold starts fast."""
