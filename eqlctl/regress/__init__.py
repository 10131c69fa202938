"""Plain regression, y = f(X), as scikit-learn estimators."""
