"""What training asks of a device that is not the CPU, counted on a pretend one."""

from pathlib import Path

import pytest
import torch
from helpers import printed_json

from injflow.phantoms import phantoms
from injflow.training.grid.pool import Pool
from injflow.training.grid.problems import Mixture, simulator
from injflow.training.grid.scenes import Example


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
def test_a_batch_mixes_new_things_with_the_latest_of_their_kind(found):
    first, *_, last = found["pooled"]
    assert set(first) <= set(range(8)) and len(last) == 16
    # Ten batches have made 80 things, of which the last 8 + 2·16 are kept.
    assert len(set(last)) > 8 and 40 <= min(last) < 72 <= max(last)


@pytest.mark.slow
def test_a_gradient_that_is_not_finite_leaves_the_weights_able_to_learn(found):
    assert all(-0.1 < change < 0 for change in found["bad gradient"])


@pytest.mark.slow
def test_only_the_scans_that_went_astray_start_again(found):
    assert found["astray"] == pytest.approx([0.25, 0, 0], abs=1e-6)


def test_on_a_cpu_everything_is_new_and_follows_from_the_seed():
    numbers, pool = iter(range(60)), Pool(torch.device("cpu"))
    batches = [pool.batch("numbers", lambda: [torch.tensor(next(numbers))], 30)[0] for _ in range(2)]
    assert torch.cat(batches).tolist() == list(range(60))

    examples = [Example(torch.from_numpy(head).float()) for head in phantoms(4, 16, seed=0)]
    source, data = simulator(examples, Mixture(0.5, 0.5, 0.5, True), torch.device("cpu"), 12), []
    for seed in (0, 1, 0):
        torch.manual_seed(seed)
        data.append(source().model.data)
    assert torch.equal(data[0], data[2]) and not torch.equal(data[0], data[1])
