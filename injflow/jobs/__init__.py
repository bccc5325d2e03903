"""Steps from files to files. A direct run calls them itself, and a Prefect task wraps each one."""
