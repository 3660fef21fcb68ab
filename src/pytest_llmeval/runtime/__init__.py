"""What running a trial takes: its context, time limits, threads and event loops."""
