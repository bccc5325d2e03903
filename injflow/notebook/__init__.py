"""Scans and results as a notebook shows them, and the arguments that it gives."""
