"""The stages for the folds of a lasso, and its fits to all rows. `l1/` makes each fit."""
