"""Dependency wiring: builds the application's objects from settings."""
