"""Messages about nightly runs."""
