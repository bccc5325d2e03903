import json
import subprocess
import sys

import h5py
import numpy as np
import torch

from injflow.core.settings import SimulateSettings
from injflow.io.storage.measurement import writing_measurements
from injflow.physics.simulation import simulate

RECONSTRUCT = "reconstruct scan.h5 --prior prior.h5 --config quick.toml --out "
TRAIN = "train images.npy --config train.toml --out "
QUICK = {"draws": 8, "projection_steps": 20, "svi_steps": 10, "device": "cpu"}


def save_measurements(path, scans, truth, origin, image_id=None, affine=None):
    with writing_measurements(path, len(scans), origin) as writer:
        writer.add(scans, truth, image_id, affine)


def perturbed(module, size=0.2):
    """In float64, and away from the identity at which layers start."""
    module.double()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(size * torch.randn_like(parameter))
    return module


def measure(images, operator, **flags):
    """y, the physics and the noise level."""
    measured = simulate(images.numpy(), SimulateSettings(operator=operator, **flags))
    return torch.from_numpy(measured.y), measured.operator.physics(), float(measured.noise_std)


def arrays(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(lambda name, node: found.update({name: node[()]} if isinstance(node, h5py.Dataset) else {}))
    return found


def assert_same_arrays(first, second, but=()):
    first, second = ({k: v for k, v in arrays(path).items() if k not in but} for path in (first, second))
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def rewrite(path, name, change):
    """Replace a dataset by change(dataset), keeping its attributes. None removes it."""
    with h5py.File(path, "r+") as file:
        values, attributes = (file[name][()], dict(file[name].attrs)) if name in file else (None, {})
        file.pop(name, None)
        if change is not None:
            file[name] = change(values)
            file[name].attrs.update(attributes)


def set_attribute(path, node, name, value):
    with h5py.File(path, "r+") as file:
        file[node].attrs.pop(name, None)
        if value is not None:
            file[node].attrs[name] = value


def rms(difference):
    return float(difference.square().mean().sqrt())


def coverage(lower, upper, truth, where):
    """The share of the pixels in `where` whose interval holds the truth, for tensors or arrays.

    With Gaussian errors, 90% intervals cover 0.76 if they are 1.4 times too narrow, and 0.98 if as much too wide. Real
    errors have longer tails and move it less, so choose a test's range by trying both mistakes on its own scan.
    """
    return float(np.asarray((lower <= truth) & (truth <= upper))[np.asarray(where)].mean())


def printed_json(script):
    """What a script prints, when it is run in a process of its own."""
    done = subprocess.run([sys.executable, script], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return json.loads(done.stdout)
