"""Judges measured against people: agreement, bias, corrected rates and the review queue."""
