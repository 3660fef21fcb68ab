"""The steps behind a result, and their export."""
