"""Choosing settings: `sweep`, `tune` and `Tuned`."""
