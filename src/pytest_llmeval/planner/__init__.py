"""From a request in words to a declared eval, which is then reviewed like any other file."""
