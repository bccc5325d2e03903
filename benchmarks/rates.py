"""The convolutions and FFTs that a piece of work asks for, and the most of them that a device does in a second."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from timed import clock
from torch import Tensor
from torch.nn.functional import conv2d
from torch.utils._python_dispatch import TorchDispatchMode

Kind = tuple[str, torch.dtype]
"""`convolution` or `FFT`, and its precision."""

_SECONDS_FOR_A_SHAPE = 0.4
_LARGER_ON_ACCELERATORS = 32


class _Counter(TorchDispatchMode):
    """A multiplication and an addition are two operations, and a complex FFT of N points is 5 N log₂ N."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: dict[Kind, float] = defaultdict(float)

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        # In inference mode, functions such as `fft2` arrive whole.
        with self:
            if (output := function.decompose(*arguments, **keywords or {})) is not NotImplemented:
                return output
        output, name = function(*arguments, **keywords or {}), function.overloadpacket.__name__
        if "convolution" in name and "reorder" not in name:
            # torch's own take the kernel second, and the fused ones may take a summand before it.
            kernel = [each for each in arguments[1:3] if isinstance(each, Tensor) and each.ndim > 2][-1]
            transposed = name == "convolution" and arguments[6]
            places = (arguments[0] if transposed else output).numel()
            self.operations["convolution", output.dtype] += 2 * places * math.prod(kernel.shape[1:])
        elif name in ("_fft_c2c", "_fft_r2c", "_fft_c2r"):
            whole = output if name == "_fft_c2r" else arguments[0]
            points = math.prod(whole.shape[axis] for axis in arguments[1])
            operations = (5 if whole.is_complex() else 2.5) * whole.numel() * math.log2(points)
            self.operations["FFT", whole.dtype.to_complex()] += operations
        return output


def count(work: Callable[[], object]) -> dict[Kind, float]:
    """The floating-point operations of each kind. The work gets one thread, since other threads are not watched."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _Counter() as counter:
            work()
    finally:
        torch.set_num_threads(threads)
    return counter.operations


def peak_rate(kind: Kind, device: torch.device) -> float:
    """Operations in a second, for the best of a few large and well-shaped problems."""
    name, dtype = kind
    many = torch.get_num_threads() if device.type == "cpu" else _LARGER_ON_ACCELERATORS

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=dtype, device=device).contiguous(memory_format=torch.channels_last)

    problems: list[Callable[[], Tensor]]
    if name == "convolution":
        shapes = (4, 64, 128), (4, 128, 64), (4, 256, 32)
        problems = [partial(conv2d, random(many * n, c, s, s), random(c, c, 3, 3), padding=1) for n, c, s in shapes]
    else:
        stacks = [random(many * n, 1, 256, 256) for n in (1, 4, 16)]
        problems = [partial(torch.fft.fftn, x, dim=axes) for x in stacks for axes in ([3], [2, 3])]
    return max(count(problem)[kind] / _least_seconds(problem, device) for problem in problems)


def _least_seconds(work: Callable[[], object], device: torch.device) -> float:
    """Of several tries. Each is a run of calls, which keeps an accelerator's queue filled."""
    calls, seconds = 1 if device.type == "cpu" else 10, list[float]()
    while len(seconds) < 3 or sum(seconds[1:]) < _SECONDS_FOR_A_SHAPE:
        began = clock(device)
        for _ in range(calls):
            work()
        seconds.append(clock(device) - began)
    return min(seconds) / calls
