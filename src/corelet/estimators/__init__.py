"""scikit-learn's conventions and validation, over the algorithms below."""
