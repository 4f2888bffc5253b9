"""From a scikit-learn estimator to the jaxlin model that predicts the same."""
