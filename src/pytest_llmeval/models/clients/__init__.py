"""The application's own calls, seen where they leave the process, for each HTTP library."""
