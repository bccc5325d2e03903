"""Many small operations as one launch, by CUDA graphs."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Function = Callable[..., Tensor]


class Replay:
    """Calls one function of tensors again and again. On CUDA it is recorded once for each shape, and then replayed.

    The function must not wait for the device, draw random numbers, or need gradients.
    """

    def __init__(self) -> None:
        self._recorded: dict[tuple[torch.Size, ...], tuple[Callable[[], None], Sequence[Tensor], Tensor]] = {}

    def __call__(self, function: Function, *tensors: Tensor) -> Tensor:
        if not records(tensors[0].device):
            return function(*tensors)
        if (shapes := tuple(tensor.shape for tensor in tensors)) not in self._recorded:
            # A graph keeps its memory, so those of another batch go. An image and its transpose are both in use.
            size = shapes[0].numel()
            self._recorded = {key: kept for key, kept in self._recorded.items() if key[0].numel() == size}
            inputs: Sequence[Tensor] = [tensor.clone() for tensor in tensors]
            replay, output = record(function, inputs)
            self._recorded[shapes] = replay, inputs, output
        replay, inputs, output = self._recorded[shapes]
        for place, tensor in zip(inputs, tensors, strict=True):
            place.copy_(tensor)
        replay()
        return output.clone()


def records(device: torch.device) -> bool:
    """Whether `record` works there."""
    return device.type == "cuda"


def record(function: Function, inputs: Sequence[Tensor]) -> tuple[Callable[[], None], Tensor]:
    """What repeats the function on whatever the inputs then hold, and the tensor that it writes to."""
    with torch.cuda.device(inputs[0].device):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        # Libraries set themselves up at their first call, which a graph cannot hold.
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = function(*inputs)
    return graph.replay, output
