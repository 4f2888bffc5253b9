"""Losses that are no sum of independent rows: Cox's, and that of proportional odds."""
