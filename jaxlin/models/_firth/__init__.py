"""Logistic regression under Jeffreys' prior."""
