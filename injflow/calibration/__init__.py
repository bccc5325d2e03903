"""Turning a model's intervals into a promise, by conformal risk control."""
