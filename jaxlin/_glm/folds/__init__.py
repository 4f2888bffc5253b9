"""All folds at once, by steps around the Hessian of the fit to all rows."""
