"""Runs, versions or models side by side."""
