"""The estimators, one to a file. Each defines `reconstruct(prior, scans, settings) -> Posterior`.

It returns the posterior of every scan of the batch, on the prior's device. `injflow.core.registry` lists them.
"""
