"""`llmeval serve`: the history as pages and as a JSON API. It needs the `dashboard` extra."""
