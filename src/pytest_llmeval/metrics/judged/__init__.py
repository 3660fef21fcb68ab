"""Metrics that ask a judge model."""
