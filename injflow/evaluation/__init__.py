"""Judging priors and results: scores, a flow's fit to images, and calibration by conformal risk control."""
