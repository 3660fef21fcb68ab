"""Metrics that lint or run Python that a model wrote."""
