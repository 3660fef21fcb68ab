"""Taking a verdict to people: GitHub Actions, the pull request comment and alerts."""
