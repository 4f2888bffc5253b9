"""Defending a result: `compare`, `pair_auc`, `permutation_test` and `learning_curve`."""
