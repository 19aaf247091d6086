"""A fit as stages, with tuning and calibration."""
