"""Metrics that ask a judge model, and the specialists that work beside them."""
