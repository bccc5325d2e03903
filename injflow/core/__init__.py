"""What every other folder may use: errors, limits, settings, devices and the posterior. It imports none of them."""
