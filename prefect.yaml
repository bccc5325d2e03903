# Register with `prefect --no-prompt deploy --all`. Runs execute in the folder that was deployed from.
# The scheduled deployments work in data/service. The others name the demo's files, and a run can override each.
# `injflow serve DIR` copies this file into DIR the first time, and registers that copy.
name: injflow

definitions:
  work_pool: &local
    name: local
  # Name a pool of GPU machines here, and all training goes to it.
  training_pool: &training
    name: local

deployments:
  - name: inbox
    description: Reconstruct each new file in the inbox, and set bad files aside with their reasons.
    entrypoint: injflow.pipelines.scheduled.inbox
    parameters:
      folder: data/service
    schedules:
      - interval: 60
    work_pool: *local

  - name: retraining
    description: Train a prior if the images have changed. It replaces the current one only if it beats it.
    entrypoint: injflow.pipelines.scheduled.retraining
    parameters:
      folder: data/service
      settings: {minutes: 10}
    schedules:
      - interval: 3600
    work_pool: *training

  - name: reconstruct
    description: Turn measurements into a result file, and score it.
    entrypoint: injflow.pipelines.flows.reconstruct
    parameters:
      measurements: data/demo/measurements.h5
      prior: data/demo/prior.h5
      out: data/result.h5
    work_pool: *local

  - name: train
    description: Learn a prior from clean images.
    entrypoint: injflow.pipelines.flows.train
    parameters:
      images: data/demo/train.npy
      out: data/prior.h5
    work_pool: *training

  - name: adapt
    description: Train a guide for the protocol of one measurement file.
    entrypoint: injflow.pipelines.flows.adapt
    parameters:
      images: data/demo/train.npy
      prior: data/demo/prior.h5
      like: data/demo/measurements.h5
      out: data/guide.h5
    work_pool: *training

  - name: calibrate
    description: Find the interval width that covers held-out images, under the protocol of one measurement file.
    entrypoint: injflow.pipelines.flows.calibrate
    parameters:
      images: data/held-out.npy
      prior: data/demo/prior.h5
      like: data/demo/measurements.h5
      out: data/calibration.h5
    work_pool: *local

  - name: study
    description: Train unless the prior is up to date, then reconstruct, score and draw.
    entrypoint: injflow.pipelines.flows.study
    parameters:
      images: data/demo/train.npy
      measurements: data/demo/measurements.h5
      out: data/study
    work_pool: *training
