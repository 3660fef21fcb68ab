"""What differs from the baseline in how the answers were made."""
