"""Calls to models: endpoints, limits, stored replies, prices and prompts."""
