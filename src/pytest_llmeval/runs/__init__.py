"""What a run records: results, traces, the run log and the report."""
