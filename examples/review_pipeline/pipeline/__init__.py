"""App-store reviews in, a competitor report out: three agents, each reading the one before."""
