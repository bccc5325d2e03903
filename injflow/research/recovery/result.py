"""The recovered network as a torch module, with an account of what is known about it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from injflow.research.recovery.algebra import Array, extent, length, split_space
from injflow.research.recovery.assembly import Draft
from injflow.research.recovery.blackbox import MISS, BlackBox, Sample

TOLERANCE = 1e-5


@dataclass(frozen=True)
class RecoveryReport:
    """
    Attributes:
        agrees: whether `error` is at most 1e-5, and every difference is below 1e-8 of the size of f.
        error: the largest absolute difference on standard normal inputs that the recovery did not use.
        widths: the number of neurons found in each hidden layer.
        unidentified: what the queries left open, in sentences.
    """

    agrees: bool
    error: float
    widths: tuple[int, ...]
    unidentified: tuple[str, ...]


class RecoveredNetwork(nn.Module):
    """`layers` alternates float64 `Linear` and `ReLU` modules.

    In each hidden layer the neurons that `report.widths` counts come first. Any after them are opposite pairs,
    relu(z) − relu(−z) = z, that carry a linear term which could not be split into neurons.
    """

    def __init__(self, layers: nn.Sequential, queries: int, report: RecoveryReport) -> None:
        super().__init__()
        self.layers = layers
        self.queries = queries
        self.report = report

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """(B, n) to (B, m)."""
        return self.layers(x)


def finish(draft: Draft, box: BlackBox, near: Sample, far: Sample, remarks: list[str]) -> RecoveredNetwork:
    """Build the module, and judge the module itself on the unused samples `near` and `far`."""
    matrices, widths = _matrices(draft, box.gain)
    layers = _sequential(matrices)

    def errors(sample: Sample) -> Array:
        with torch.no_grad():
            return np.abs(layers(torch.from_numpy(sample.x)).numpy() - sample.y).max(axis=1)

    near_errors = errors(near)
    error = float(near_errors.max())
    # A true copy is exact up to rounding. One that is merely close has missed something, and is worse elsewhere.
    agrees = error <= TOLERANCE and bool((near_errors <= MISS * box.gain * extent(near.x)).all())
    if agrees:
        sentences = _open_questions(draft, matrices, widths)
        if missed := int((errors(far) > TOLERANCE * box.gain * extent(far.x)).sum()):
            sentences.append(f"The copy differs from f at {missed} of {len(far.x)} inputs of a wider spread.")
    else:
        sentences = [
            f"The copy does not agree with f: it is off by up to {error:.1e} on {len(near.x)} new inputs.",
            "Do not rely on its weights or widths. f may not be a ReLU network with one or two hidden layers.",
        ]
    return RecoveredNetwork(layers, box.queries, RecoveryReport(agrees, error, widths, (*sentences, *remarks)))


def _matrices(draft: Draft, gain: float) -> tuple[list[Array], tuple[int, ...]]:
    """Each layer's weights, with its biases as the last column, and the widths without the carrying pairs."""
    first, negligible = draft.first, MISS * gain / 10
    readers = np.vstack([draft.second, draft.direct.T])
    k = len(first.planes)
    used = np.flatnonzero(length(readers[:, :k].T) > negligible)
    if not len(used):
        return [draft.direct.T @ first.basis[:, -first.planes.shape[1] :]], ()
    kept = split_space(readers[:, k:-1], negligible)[0]
    carried, passed = np.pad(kept @ first.carried, ((0, 0), (0, 1))), readers[:, k:-1] @ kept.T
    hidden = np.vstack([first.planes[used], carried, -carried])
    second, direct = np.split(np.hstack([readers[:, used], passed, -passed, readers[:, -1:]]), [len(draft.second)])
    if not len(second):
        return [hidden, direct], (len(used),)
    kept = split_space(direct[:, :-1], negligible)[0]
    carried, passed = np.pad(kept, ((0, 0), (0, 1))), direct[:, :-1] @ kept.T
    last = np.hstack([draft.effects.T, passed, -passed, direct[:, -1:]])
    return [hidden, np.vstack([second, carried, -carried]), last], (len(used), len(second))


def _sequential(matrices: list[Array]) -> nn.Sequential:
    modules: list[nn.Module] = []
    for matrix in matrices:
        # On the meta device the initialisation draws nothing from torch's random state.
        linear = nn.Linear(matrix.shape[1] - 1, len(matrix), device="meta")
        linear.weight = nn.Parameter(torch.tensor(matrix[:, :-1], device="cpu"))
        linear.bias = nn.Parameter(torch.tensor(matrix[:, -1], device="cpu"))
        modules += [linear, nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def _open_questions(draft: Draft, matrices: list[Array], widths: tuple[int, ...]) -> list[str]:
    if not widths:
        return ["f is affine wherever it was queried, so nothing is known of any hidden layer."]
    sentences = [
        "The order and the positive scale of the neurons are arbitrary.",
        "A neuron that was off at every query leaves no trace, so f may have more neurons.",
    ]
    normals = matrices[0][: widths[0], :-1]
    if len(split_space(normals)[0]) == 1:
        sentences.append("All boundaries are parallel, so none can bend and the depth of f is unknown.")
    # Opposite pairs on independent planes are the only way to write their function, so they are no guess.
    planes = len(draft.first.basis) - matrices[0].shape[1]
    if not draft.first.oriented and planes > len(split_space(normals)[0]):
        sentences.append(
            "The side on which each first-layer neuron is on is unknown. "
            "The copy has opposite neurons on some planes to make up for that."
        )
    if len(widths) == 2 and not draft.second_oriented:
        sentences.append("The side on which each second-layer neuron is on is unknown.")
    if partial := [j for j, freedom in enumerate(draft.freedom) if len(freedom)]:
        sentences.append(
            f"The boundaries of second-layer neurons {partial} do not cross every first-layer plane. "
            "Some of their weights may be stand-ins that give the same outputs."
        )
    for name, matrix, width in zip(("first", "second"), matrices, widths, strict=False):
        if len(matrix) > width:
            sentences.append(
                f"A linear term of rank {(len(matrix) - width) // 2} passes through the {name} layer, as from neurons "
                f"that are always on. The copy carries it in that layer's last {len(matrix) - width} neurons."
            )
    return sentences
