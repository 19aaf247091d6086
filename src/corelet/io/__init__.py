"""Files to columns, columns to features and back, the model file, and exports."""
