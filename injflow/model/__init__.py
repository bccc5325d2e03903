"""The prior: an injective flow and its residual model."""
