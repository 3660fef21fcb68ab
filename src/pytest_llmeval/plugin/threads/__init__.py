"""`isolation: thread`: cases overlap in threads of pytest's own process."""
