"""Data as the models see it, and how users' input gets there. Knows no model."""
