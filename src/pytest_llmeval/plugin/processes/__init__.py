"""`isolation: process`: each running case has a worker process to itself."""
