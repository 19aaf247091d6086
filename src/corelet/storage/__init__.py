"""Estimators as the fields of a model file, and back."""
