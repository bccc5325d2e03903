"""The tools of the methods for the prior of any size."""
