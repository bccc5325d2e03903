"""Files: readers of images, importers of scans, exporters of results, and the storage of injflow's own HDF5 files."""
