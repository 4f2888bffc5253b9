"""Many rows: most folds are proven from an expansion, without a pass over the rows."""
