"""One model on one set of rows: `fit`, `loo`, `kfold` and `log_posterior`."""
