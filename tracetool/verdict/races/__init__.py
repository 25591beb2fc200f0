"""Data races: finding them, and marking the values that they decide."""
