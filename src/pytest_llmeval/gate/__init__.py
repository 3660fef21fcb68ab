"""The policy, baselines, statistics and the verdict."""
