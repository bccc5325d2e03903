"""Reconstruct on the pretend device, and print what that took as JSON. A new device changes the whole process."""

import json
import sys
import traceback
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

sys.path.extend(str(Path(__file__).parents[1] / folder) for folder in ("", "cli"))
import ct_scans
import faulty_mri
from batches import KINDS, SETTINGS, scans_of
from pretend_device import DEVICE, Elsewhere, Factories, Literals, waits_for

import injflow
from injflow.core import graphs
from injflow.inference.batches import bytes_each
from injflow.inference.grid.checked import Checked
from injflow.inference.instrument import correct
from injflow.inference.instrument.fit import fit
from injflow.inference.preparation import Preparation
from injflow.inference.reconstruct import reconstruct
from injflow.model.grid import prior as grid_prior
from injflow.physics.instrument import FAULTS
from injflow.physics.instrument.base import Round
from injflow.physics.noise import GaussianNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.specs import Ct
from injflow.physics.specs.non_cartesian import radial

SOLVES = {"advance", "conjugate_gradients", "deviations"}
SHOWN_FAULTS = correct.shown_faults


class Traffic(TorchDispatchMode):
    """Counts the device's operations, the times that it and the host wait for each other, and its most bytes."""

    def __init__(self):
        super().__init__()
        self.operations, self.waits, self.in_solves, self.alive, self.bytes, self.most = 0, 0, [], set(), 0, 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        output = function(*arguments, **keywords or {})
        self.operations += any(isinstance(each, Elsewhere) for each in arguments)
        if isinstance(output, Elsewhere) and id(storage := output.inner.untyped_storage()) not in self.alive:
            self.alive.add(id(storage))
            self.bytes += storage.nbytes()
            self.most = max(self.most, self.bytes)
            weakref.finalize(storage, self.freed, id(storage), storage.nbytes())
        if waits_for(function, arguments, output):
            self.waits += 1
            frames = [frame for frame in traceback.extract_stack() if "injflow" in Path(frame.filename).parts]
            if SOLVES & {frame.name for frame in frames}:
                self.in_solves.append(f"{frames[-1].filename}:{frames[-1].lineno}")
        return output

    def freed(self, key, size):
        self.alive.remove(key)
        self.bytes -= size


class Record(TorchDispatchMode):
    """As a CUDA graph does, it keeps the operations and their tensors, and repeats them without the Python between."""

    made = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        output = function(*arguments, **keywords or {})
        assert not waits_for(function, arguments, output)
        self.calls.append((function, arguments, keywords or {}, output))
        return output

    @classmethod
    def of(cls, function, inputs, sharing):
        cls.made += 1
        with cls() as record:
            result = function(*inputs)

        def replay():
            fresh = {}
            for operation, arguments, keywords, output in record.calls:
                again = operation(*tree_map(lambda x, fresh=fresh: fresh.get(id(x), x), arguments), **keywords)
                pairs = zip(tree_leaves(output), tree_leaves(again), strict=True)
                fresh |= {id(old): new for old, new in pairs if isinstance(old, torch.Tensor)}
            result.copy_(fresh[id(result)])

        return SimpleNamespace(replay=replay), result


def difference(found, expected):
    """In the draws, as a share of their spread."""
    return float((found.draws.cpu() - expected.draws.cpu()).square().mean().sqrt() / expected.std.cpu().mean())


def counted(prior, scans, settings=SETTINGS, expected=None):
    """The tests for the instrument's faults are counted apart. So is the fingerprint, which reads each weight."""
    for_faults = np.zeros(2, int)

    def shown_faults(*arguments):
        for_faults[:] -= traffic.operations, traffic.waits
        faults = SHOWN_FAULTS(*arguments)
        for_faults[:] += traffic.operations, traffic.waits
        return faults

    correct.shown_faults = shown_faults
    with Traffic() as traffic:
        found = reconstruct(prior, scans.to(DEVICE), settings)
    correct.shown_faults = SHOWN_FAULTS
    return {
        "operations": traffic.operations - int(for_faults[0]),
        "waits": traffic.waits - int(for_faults[1]) - len(prior.state_dict()),
        "for faults": int(for_faults[0]),
        "waits in solves": traffic.in_solves,
        "share of memory": traffic.most / len(scans) / bytes_each(scans, settings.draws),
        "difference": expected and difference(found, expected),
    }


def replayed(prior):
    scans = scans_of("given", 2).to(DEVICE)
    expected = reconstruct(prior, scans, SETTINGS)
    graphs.records, graphs.record = lambda device: True, Record.of
    return {"difference": difference(reconstruct(prior, scans, SETTINGS), expected), "records": Record.made}


def faulty_scans():
    shifted = faulty_mri.moved(np.array([[0, 0], [1, -1]]), np.array([0, 2.0]))
    shifted[:, 9, 12] += 3
    spokes = radial(16, (faulty_mri.SIDE,) * 2)
    steps = np.diff(spokes, axis=1)[:, :1]
    delayed = faulty_mri.on_trajectory(faulty_mri.sampled(spokes - steps / 2) * np.exp(1j * steps @ [1, -0.8]), spokes)
    rng, degrees = np.random.default_rng(0), np.arange(32) * 180 / 32
    y = ct_scans.integrals(degrees, 32, 15.5 + rng.normal(0, 0.5, 32), 13) + rng.normal(0, 0.01, (32, 32))
    y += rng.normal(0, 0.1, 32) + 0.3 * (np.arange(32) == 11)[:, None]
    y[20, 7] -= 3
    spec = Ct((1, 32, 32), degrees, 32, axis_position=15.5, centre_offset_std=0.3)
    sinogram = ScanBatch(y[None, None].astype(np.float32), GaussianNoise(np.array(0.01)), spec)
    return [faulty_mri.cartesian(shifted, shots=(faulty_mri.COLUMNS[:1].cumsum(1) - 1) % 2), delayed, sinogram]


def fitted(prior, scans):
    """Every fault's quantities after two steps of its fit, whether or not its test asks for that."""
    found = {}
    for scan in scans:
        [prepared] = Preparation(scan, prior.scale)()
        checked, scan = Checked.of(prior, prepared, SETTINGS), scan.take(slice(1))
        for kind in FAULTS[scan.operator.kind]:
            fault = kind(scan, checked.residuals(0))
            fault.rounds = (Round(2, (0.03, 0.03), 0.1, 32),)
            if correction := fit(prior, scan, [fault], (), 0):
                [prepared] = Preparation(correction.absorbed().corrected(), prior.scale)()
                after = Checked.of(prior, prepared, SETTINGS.model_copy(update={"steps": 1, "self_check": False}))
                correct.log_error(after.residuals(0))
                list(correct.doubt(prior, correct.Outcome({}, (correction,), after), 1, 0))
                found |= {name: values.cpu() for name, values in correction.reported().items()}
    return found


if __name__ == "__main__":
    grid_prior.has_bfloat16, grid_prior.has_int8 = lambda device: False, lambda: False
    batches = {kind: (scans_of(kind, 1), scans_of(kind, 16)) for kind in KINDS}
    on_cpu = {kind: reconstruct(injflow.load_prior(), many, SETTINGS) for kind, (_, many) in batches.items()}
    faulty = faulty_scans()
    with torch.no_grad():
        quantities = fitted(injflow.load_prior(), faulty)
    with Factories(), Literals():
        builtin, found = injflow.load_prior().to(DEVICE), {}
        # What is made once for a process is not counted.
        for kind in ("given", "raw"):
            reconstruct(builtin, batches[kind][0].to(DEVICE), SETTINGS)
        for kind, (single, many) in batches.items():
            found[kind] = {"1": counted(builtin, single), "16": counted(builtin, many, expected=on_cpu[kind])}
        found["more draws"] = counted(builtin, batches["given"][1], SETTINGS.model_copy(update={"draws": 64}))
        found["replayed"] = replayed(builtin)
        with torch.no_grad():
            there = fitted(builtin, faulty)
    found["fitted"] = {name: float((there[name] - each).norm() / each.norm()) for name, each in quantities.items()}
    print(json.dumps(found))
