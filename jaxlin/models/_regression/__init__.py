"""Generalised linear models of any `Family`."""
