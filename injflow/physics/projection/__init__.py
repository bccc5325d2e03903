"""The rays of CT, and the ways of integrating along them."""
