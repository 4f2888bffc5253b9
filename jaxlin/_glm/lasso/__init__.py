"""Folds and paths under an `l1` penalty. `proximal.py` and `working_set.py` make each fit."""
