# Register with `prefect --no-prompt deploy --all`. Runs execute in the folder that was deployed from.
# The default parameters name the files that the demo leaves; a run can override each of them.
name: injflow

definitions:
  local: &local
    name: local

deployments:
  - name: train
    description: Learn a prior from clean images.
    entrypoint: injflow.pipelines.flows.train
    parameters:
      images: data/demo/train.npy
      out: data/prior.h5
    work_pool: *local

  - name: reconstruct
    description: Turn measurements into a result file, and score it.
    entrypoint: injflow.pipelines.flows.reconstruct
    parameters:
      measurements: data/demo/measurements.h5
      prior: data/demo/prior.h5
      out: data/result.h5
    work_pool: *local

  - name: study
    description: Train unless the prior is up to date, then reconstruct, score and draw.
    entrypoint: injflow.pipelines.flows.study
    parameters:
      images: data/demo/train.npy
      measurements: data/demo/measurements.h5
      out: data/study
    work_pool: *local
