"""A raw scan is refused if a fixed-size prior has another size."""

from pathlib import Path

import h5py
import pytest

from injflow.jobs.demo import make_raw_scan


@pytest.mark.parametrize("side", [12, 24])
def test_a_fixed_size_prior_refuses_another_size_unless_it_is_asked_for(run, side):
    make_raw_scan(Path("raw.npy"), side)
    before = set(Path().iterdir())
    line = "reconstruct raw.npy --prior prior.h5 --config quick.toml --method projection --out out.h5"
    message = run(line, status=2).err.partition("error: ")[2]
    assert message.startswith("raw.npy holds") and f"{side}×{side}" in message and "--size 16" in message
    assert set(Path().iterdir()) == before
    run(f"{line} --size 16")
    with h5py.File("out.h5") as file:
        assert file["summary/mean"].shape == (1, 1, 16, 16)
