"""What training asks of a device that is not the CPU, counted on a pretend one."""

import multiprocessing
import os
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import printed_json

import injflow
from injflow.core.devices import without_tf32
from injflow.inference.grid.iteration import pose_at
from injflow.phantoms import phantoms
from injflow.training.grid.chance import uniform
from injflow.training.grid.problems import Mixture, random_draft, simulator
from injflow.training.grid.scenes import Example
from injflow.training.grid.supply import drafted_ahead


@pytest.fixture(scope="module")
def found():
    return printed_json(Path(__file__).with_name("steps_elsewhere.py"))


@pytest.mark.slow
def test_no_step_waits_for_the_device(found):
    assert found["seen waits"] == 3
    steps = found["steps"]
    assert found["16"]["waits"] == found["128"]["waits"] == steps["projection"] == steps["spread"] == {}
    assert steps["density"] == {}


@pytest.mark.slow
def test_the_noise_has_its_level_in_each_real_number_that_is_measured(found):
    assert found["noise"] == pytest.approx([0.1, 0.1, 0, 2, 2, 0], rel=0.1)


@pytest.mark.slow
def test_eight_times_the_batch_takes_no_more_operations(found):
    small, large = found["16"]["operations"], found["128"]["operations"]
    assert 0 < sum(large) < 1.3 * sum(small[: len(large)])


@pytest.mark.slow
def test_a_gradient_that_is_not_finite_leaves_the_weights_able_to_learn(found):
    assert all(-0.1 < change < 0 for change in found["bad gradient"])


@pytest.mark.slow
def test_only_the_scans_that_went_astray_start_again(found):
    assert found["astray"] == pytest.approx([0.25, 0, 0], abs=1e-6)


def test_on_a_cpu_a_problem_follows_from_the_seed_and_its_patches_share_operators_beyond_sixteen():
    examples = [Example(torch.from_numpy(head).float()) for head in phantoms(4, 16, seed=0)]
    draft = partial(random_draft, examples, Mixture(0.5, 0, 1, True, shots=0), 20)
    source, problems = simulator(draft, torch.device("cpu")), []
    for seed in (0, 1, 0):
        torch.manual_seed(seed)
        problems.append(source())
    first, other, again = (problem.model.data for problem in problems)
    assert torch.equal(first, again) and not torch.equal(first, other)
    masks, truth = problems[0].model.measured, problems[0].truth
    assert torch.equal(masks[16:], masks[:4]) and len(masks.unique(dim=0)) > 4 and len(truth.abs().unique(dim=0)) == 20


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_an_accelerators_drafts_come_from_other_processes_and_follow_from_the_seed_alone(monkeypatch):
    def drafted(seed, threads, daemon=False):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        monkeypatch.setattr(multiprocessing.current_process(), "daemon", daemon)
        torch.manual_seed(seed)
        drafts = drafted_ahead(lambda: (os.getpid(), uniform(0, 1)), torch.device("meta"))
        return zip(*(drafts() for _ in range(6)), strict=True)

    (one, numbers), (three, same), (_, others), (own, alone) = (
        drafted(0, 1),
        drafted(0, 5),
        drafted(1, 1),
        drafted(0, 5, True),
    )
    assert len({*one, *three} - {os.getpid()}) == 4 and set(own) == {os.getpid()}
    assert numbers == same == alone and len({*numbers, *others}) == 12
    assert not {*one, *three} & {child.pid for child in multiprocessing.active_children()}


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
@without_tf32()
def test_the_replayed_soft_projection_has_autograds_gradients_as_the_weights_change(device, monkeypatch):
    monkeypatch.setattr("injflow.model.grid.prior.records", lambda device: True)
    monkeypatch.setattr("injflow.model.precision.has_bfloat16", lambda device: False)
    prior = injflow.load_prior().to(device).requires_grad_()
    replayed, weights = prior.for_training(), [*prior.transform.parameters(), *prior.gates.parameters()]
    assert replayed.gates is not prior.gates

    def gradients(model, image):
        x, level = image, torch.full((2,), 0.05, device=device)
        for step in range(3):
            x = model.soft_project(x, [x - image, 0.1 * image], level, level, False, pose_at(step, True))
        return torch.autograd.grad(x.abs().square().sum(), [image, *weights])

    for _ in range(2):
        image = (1 + 0.1 * torch.randn(2, 16, 24, dtype=torch.cfloat, device=device)).requires_grad_()
        for found, expected in zip(gradients(replayed, image), gradients(prior, image), strict=True):
            assert (found - expected).norm() < 1e-2 * expected.norm()
        for weight in weights:
            weight.data.mul_(0.9)
