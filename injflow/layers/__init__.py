"""The layers of Eq. 1."""
