"""Choosing features in the training rows."""
