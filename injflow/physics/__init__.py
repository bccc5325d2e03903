"""How a scan is made: forward operators, noise, and the batch of scans that every method takes."""
