"""Fitting the code u of a scan: a point by Adam, or a Gaussian q(u) by Gauss-Newton steps and SVI."""
