"""Exported production traces, made into cases."""
