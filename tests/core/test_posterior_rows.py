"""Joining posteriors, and choosing images of one."""

import numpy as np
import pytest
import torch
from corrected import CORRECTIONS, assert_instrument, four_posteriors, posterior_with

from injflow.core.posterior import concatenate


def test_what_a_scan_lacks_is_zero_once_it_is_joined_to_others():
    joined = concatenate(four_posteriors())
    assert joined.corrections == CORRECTIONS
    assert_instrument(joined.instrument)
    unfitted = concatenate([posterior_with(), posterior_with()])
    assert unfitted.corrections is None and unfitted.instrument == {}


@pytest.mark.parametrize(
    ("rows", "numbers"),
    [
        (np.array([3, 0, 3]), [3, 0, 3]),
        (torch.tensor([False, True, True, False]), [1, 2]),
        (torch.tensor([2]), [2]),
        (slice(None, None, -2), [3, 1]),
        (-1, [3]),
    ],
)
def test_chosen_images_keep_all_that_is_theirs(rows, numbers):
    joined = concatenate(four_posteriors())
    chosen = joined[rows]
    assert torch.equal(chosen.mean, joined.mean[numbers])
    assert chosen.corrections == tuple(CORRECTIONS[number] for number in numbers)
    assert_instrument(chosen.instrument, numbers)


def test_the_instrument_goes_to_the_device_with_the_maps():
    moved = concatenate(four_posteriors()).to(torch.device("meta"))
    assert {values.device.type for values in (moved.mean, *moved.instrument.values())} == {"meta"}
