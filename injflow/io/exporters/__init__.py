"""A result's mean, standard deviation and interval, in the formats that other programs open."""
