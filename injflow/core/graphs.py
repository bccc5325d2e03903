"""Many small operations as one launch, by CUDA graphs."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Tensor]


class Replay:
    """Calls one function of tensors again and again. On CUDA it is recorded once for each shape, and then replayed.

    The function must not wait for the device, draw random numbers, or need gradients.
    """

    def __init__(self) -> None:
        self._recorded: dict[tuple[torch.Size, ...], tuple[Any, Sequence[Tensor], Tensor]] = {}

    def __call__(self, function: Function, *tensors: Tensor) -> Tensor:
        if not records(tensors[0].device):
            return function(*tensors)
        if (shapes := tuple(tensor.shape for tensor in tensors)) not in self._recorded:
            inputs: Sequence[Tensor] = [tensor.detach().clone() for tensor in tensors]
            # No graph's work outlasts a call, so they all share the first one's memory.
            first = next((graph for graph, _, _ in self._recorded.values()), None)
            graph, output = record(function, inputs, first)
            self._recorded[shapes] = graph, inputs, output
        graph, inputs, output = self._recorded[shapes]
        for place, tensor in zip(inputs, tensors, strict=True):
            place.copy_(tensor)
        graph.replay()
        return output.clone()


class ReplayWithGradients:
    """A `Replay` whose gradients reach its tensors and the `weights`. They take a graph that repeats the function.

    The function must read the `twins`, which share the weights' memory. So no graph holds a part of autograd's own.
    """

    def __init__(self, weights: Iterable[Tensor], twins: Iterable[Tensor]) -> None:
        self._weights, self._twins = list(weights), list(twins)
        self._forward, self._backward = Replay(), Replay()

    def __call__(self, function: Function, *tensors: Tensor) -> Tensor:
        @torch.enable_grad()
        def value(*inputs: Tensor) -> Tensor:
            return function(*(tensor.detach() for tensor in inputs)).detach()

        @torch.enable_grad()
        def gradients(outer: Tensor, *inputs: Tensor) -> Tensor:
            leaves = [tensor.detach().requires_grad_() for tensor in inputs]
            parts = torch.autograd.grad(function(*leaves), [*leaves, *self._twins], outer, materialize_grads=True)
            return torch.cat([part.flatten() for part in parts])

        passes = partial(self._forward, value), partial(self._backward, gradients)
        return _Repeated.apply(*passes, len(tensors), *tensors, *self._weights)


class _Repeated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Function, gradients: Function, count: int, *tensors: Tensor) -> Tensor:
        context.gradients, context.shapes = gradients, [tensor.shape for tensor in tensors]
        context.save_for_backward(*tensors[:count])
        return value(*tensors[:count])

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        parts = context.gradients(*outer, *context.saved_tensors).split([shape.numel() for shape in context.shapes])
        return None, None, None, *map(Tensor.view, parts, context.shapes)


def records(device: torch.device) -> bool:
    """Whether `record` works there."""
    return device.type == "cuda"


def record(function: Function, inputs: Sequence[Tensor], sharing: Any = None) -> tuple[Any, Tensor]:
    """A graph whose `replay` repeats the function on whatever the inputs then hold, and the tensor that it writes to.

    It works in the memory of the graph that it is `sharing` with.
    """
    with torch.cuda.device(inputs[0].device):
        graph, stream = torch.cuda.CUDAGraph(), _side_stream(inputs[0].device)
        # Libraries set themselves up at their first call, which a graph cannot hold.
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, sharing and sharing.pool(), stream, "thread_local"):
            output = function(*inputs)
    return graph, output


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same, since memory is reused only within a stream."""
    return torch.cuda.Stream(device)
