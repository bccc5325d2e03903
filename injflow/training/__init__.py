"""Fitting a prior to clean images."""
