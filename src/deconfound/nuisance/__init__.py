"""Folds, cross-fitting, stacking and calibration: held-out predictions of each target."""
