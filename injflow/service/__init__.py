"""What the scheduled runs do to a service's folder. The Prefect flows around it are in `injflow.pipelines`."""
