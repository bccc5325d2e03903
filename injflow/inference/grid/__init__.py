"""Inference with the prior of any size: the estimate, the Gaussian posterior about it, and the checks on both."""
