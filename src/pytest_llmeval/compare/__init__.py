"""Runs, versions, variants or models side by side."""
