"""Training the prior of any size, on simulated scans of patches.

The ranges in these modules were set by eye, to span what real scans show with a margin. None is tuned.
"""
