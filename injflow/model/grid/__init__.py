"""The prior of any size, whose latent is a grid."""
