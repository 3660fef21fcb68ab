"""The store of past runs. Only `location` may be imported without the `dashboard` extra."""
