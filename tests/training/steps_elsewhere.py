"""Train on the pretend device, and print as JSON what the steps did. Registering a device changes the whole process."""

import json
import math
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
from pretend_device import DEVICE, Elsewhere, Factories, Literals, waits_for

import injflow
from injflow.core.architecture import GridArchitecture
from injflow.core.tensors import matching
from injflow.inference.grid.iteration import State
from injflow.model.grid.prior import GridPrior
from injflow.phantoms import phantoms
from injflow.physics.linear_model import LinearModel
from injflow.physics.operators.base import Identity
from injflow.training.grid import operators, phases
from injflow.training.grid.problems import Mixture, random_draft, random_problem, simulator, with_noise
from injflow.training.grid.scenes import Example
from injflow.training.loop import Objective, PhaseState, fit

PACKAGE = str(Path(injflow.__file__).parent) + "/"
EXAMPLES = [Example(torch.from_numpy(head).float()) for head in phantoms(4, 16, seed=0)]
MIXTURE = Mixture(varied=0.6, real=0.5, mri=0.2, any_pose=True, lesions=0.5, shots=0.3)


class Traffic(TorchDispatchMode):
    """Counts operations, and by their line those that make the host and the device wait for each other."""

    def __init__(self):
        super().__init__()
        self.operations, self.waits = 0, Counter()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        output = function(*arguments, **keywords or {})
        there = {isinstance(t, Elsewhere) for t in tree_leaves([arguments, output]) if isinstance(t, torch.Tensor)}
        self.operations += True in there
        if waits_for(function, arguments, output) and not (keywords or {}).get("non_blocking"):
            frame = sys._getframe()
            while not frame.f_code.co_filename.startswith(PACKAGE):
                frame = frame.f_back
            self.waits[f"{frame.f_code.co_filename.removeprefix(PACKAGE)}:{frame.f_lineno}"] += 1
        return output


def source_of(count):
    return simulator(partial(random_draft, EXAMPLES, MIXTURE, count), DEVICE)


def simulation(count, problems):
    source = source_of(count)
    operations, waits = [], Counter()
    for seed in range(problems):
        torch.manual_seed(seed)
        with Traffic() as traffic:
            problem = source()
        operations.append(traffic.operations)
        waits += traffic.waits
        assert len(problem.truth) == count and problem.model.data.cpu().isfinite().all()
    return {"operations": operations, "waits": waits}


def seen_waits():
    """One blocking copy and the two reads of a peak, to show that they are counted."""
    like = torch.zeros((), device=DEVICE)
    with Traffic() as traffic:
        assert Example(matching(EXAMPLES[0].image, like)).peak > 0
    return traffic.waits.total()


def noise():
    """The spread of its real part, of its imaginary part, and where nothing is measured, for each of two levels."""
    ones = torch.ones(2, 1, 64, 64, dtype=torch.cfloat, device=DEVICE)
    weights, levels = ones.real * (torch.arange(64, device=DEVICE) < 32), torch.tensor([0.1, 2.0], device=DEVICE)
    blank = LinearModel(
        operator=Identity(), data=0 * ones, weights=weights, noise=levels, shape=(1, 64, 64), real=False
    )
    data = with_noise(blank, levels).data.cpu()
    return [float(part.std()) for x in data for part in (x[..., :32].real, x[..., :32].imag, x[..., 32:])]


def steps():
    prior = GridPrior(GridArchitecture(any_pose=True), (1, 16, 16)).to(DEVICE)
    held_out, waits = [random_problem(EXAMPLES, MIXTURE, DEVICE)], {}
    for phase in phases.plan(prior, source_of(12), held_out, 1e-3, [2] * 3, 12):
        objective = phase.objective()
        objective.validate()
        progress = fit(replace(objective, validate=float), PhaseState(), phase.name, phase.steps, math.inf)
        with Traffic() as traffic:
            list(progress)
        waits[phase.name] = traffic.waits
    return waits


def weights_after_a_bad_gradient():
    layer, factors = torch.nn.Linear(2, 1, bias=False).to(DEVICE), iter([math.nan, math.inf, 1.0, 1.0])
    before = layer.weight.detach().cpu().clone()
    objective = Objective(
        layer, lambda _: next(factors) * layer.weight.sum(), lambda: float(layer.weight.sum()), 1, 1, 0.1
    )
    weights = [layer.weight.cpu() - before for _ in fit(objective, PhaseState(), "", 4, math.inf)]
    return weights[-1].flatten().tolist()


def errors_after_going_astray():
    problem = random_problem(EXAMPLES, MIXTURE, DEVICE)
    errors = torch.tensor([0.25, 50.0, math.nan]).to(DEVICE).view(3, 1, 1, 1)
    scan = phases._Running(problem, State(problem.truth + errors, problem.truth + errors, 3), 8)
    assert scan.goes_on() and scan.state.move.cpu().isfinite().all()
    return (scan.state.estimate - problem.truth).cpu().abs().flatten(1).amax(1).tolist()


if __name__ == "__main__":
    with Factories(), Literals(), torch.no_grad():
        # Constants are copied over once, at their first use.
        torch.manual_seed(0)
        for real in (0, 1):
            random_problem(EXAMPLES, replace(MIXTURE, real=real, ct=0), DEVICE)
        for _ in range(300):
            for detectors in (23, 16, 12):
                operators.radon(16, detectors, DEVICE)
        random_problem(EXAMPLES, replace(MIXTURE, real=1, ct=1), DEVICE)
        found = {
            "16": simulation(16, 20),
            "128": simulation(128, 6),
            "noise": noise(),
            "seen waits": seen_waits(),
            "steps": steps(),
            "bad gradient": weights_after_a_bad_gradient(),
            "astray": errors_after_going_astray(),
        }
    print(json.dumps(found))
