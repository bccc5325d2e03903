"""Fitting an instrument's faults to one scan, and deciding whether to keep the correction."""
