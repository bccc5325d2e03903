"""Standard normal numbers for many seeds in one operation, made on the device and alike on every one.

Each seed reads a stretch of one long table, from its own place. Two stretches that overlap are shifted against each
other, so no entry of one is correlated with the same entry of the other. A generator for each scan would need a loop
over the scans, and on a CPU takes thirty times as long.
"""

from functools import lru_cache

import torch
from torch import Tensor

_PLACES = 2**21
_STRIDE = 1_296_121
"""Odd, so that consecutive seeds visit every place, and near `_PLACES` over the golden ratio, so they lie far apart."""
_CACHED = 2**15
"""The entries that a CPU makes at a time."""
_SPLITMIX = 0x9E3779B97F4A7C15 - 2**64, 0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64
"""SplitMix64's multipliers (Steele, Lea and Flood, 2014), as signed integers."""


def normal_numbers(seed: int, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """For one seed, from torch's generator on the CPU. Stored protocols depend on these numbers."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), device="cpu").to(like)


def normal_rows(seeds: Tensor, size: int, like: Tensor) -> Tensor:
    """(…, size) for integer seeds (…) on the device of `like`, at its precision."""
    table = _table(_PLACES * (1 + -(-size // _PLACES)), like.dtype, like.device)
    places = seeds.flatten() % _PLACES * _STRIDE % _PLACES
    return table.unfold(0, size, 1).index_select(0, places).view(*seeds.shape, size)


@lru_cache(4)
def _table(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    size = _CACHED if device.type == "cpu" else length
    blocks = (torch.arange(first + 1, first + size + 1, device=device) for first in range(0, length, size))
    return torch.cat([_normal(counters, dtype) for counters in blocks])


def _normal(counters: Tensor, dtype: torch.dtype) -> Tensor:
    bits = counters.mul_(_SPLITMIX[0])
    for shift, factor in zip((30, 27), _SPLITMIX[1:], strict=True):
        bits.bitwise_xor_((bits >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(factor)
    # The top 24 bits, made odd, are uniform and exact in single precision.
    return (bits >> 39).bitwise_or_(1).to(dtype).div_(2**24).erfinv_().mul_(2**0.5)
