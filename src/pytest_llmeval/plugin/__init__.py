"""pytest hooks and fixtures. No other package imports pytest."""
