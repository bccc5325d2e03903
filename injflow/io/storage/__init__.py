"""The HDF5 files that injflow reads and writes."""
