"""The GitHub action's steps: what to run, the required check and the comment."""
