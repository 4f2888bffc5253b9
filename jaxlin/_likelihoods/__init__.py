"""The formulas of censored and of ordered outcomes, which the solver and the verbs share."""
