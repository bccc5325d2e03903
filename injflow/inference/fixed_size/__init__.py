"""The set-up that the methods of a prior of one image size share."""
