"""Ways to replace a training set by a few rows, one algorithm a file."""
