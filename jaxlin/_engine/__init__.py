"""`Model`, its default fit, and the refitting of all folds. Knows no particular model."""
