"""From scans to posteriors: `reconstruct.py` is the one path, `methods/` the estimators, and the rest their tools."""
