"""Comparing optimizers on one objective."""
