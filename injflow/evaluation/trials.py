"""Reconstructions of simulated scans, whose truth is known."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from injflow.core.arrays import derived_seed
from injflow.core.posterior import Posterior
from injflow.core.registry import load_method
from injflow.core.settings import ReconstructSettings
from injflow.core.stored import StoredResult
from injflow.evaluation.scores import score
from injflow.inference.fixed_size.setup import Solve, setup_for
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.base import BasePrior

Outcomes = Iterable[tuple[Tensor, Posterior]]
"""True images (B, C, H, W), each batch with its posterior."""


@torch.no_grad()
def trials(
    prior: BasePrior, operators: Sequence[WhitenedOperator], images: Tensor, settings: ReconstructSettings
) -> Iterator[tuple[Tensor, Posterior]]:
    """Chunks of the images (B, C, H, W), each with its result. The operators take turns in a random order."""
    setup = setup_for(prior)
    solve: Solve = load_method(settings.method, prior.kind).solve
    flow = setup.prior.flow
    size = setup.chunk_size(settings, operators[0].samples)
    order = torch.randperm(len(operators), generator=torch.Generator().manual_seed(settings.seed)).tolist()
    for first in range(0, len(images), size):
        truth = images[first : first + size].to(flow.scale)
        indices = range(first, first + len(truth))
        chosen = [operators[order[index % len(order)]] for index in indices]
        streams = [derived_seed(f"{settings.seed} {index}") for index in indices]
        rows = flow.standardise(truth).flatten(1).split(1)
        data = torch.cat(list(map(WhitenedOperator.simulate, chosen, rows, streams)))
        scans = WhitenedBatch(WhitenedOperator.stack(chosen), data, torch.tensor(streams, device=data.device))
        yield truth, solve(setup, scans, settings)


def accuracy(outcomes: Outcomes) -> dict[str, float]:
    """PSNR, coverage and interval score, as a result file would get them."""
    truths, results = zip(*outcomes, strict=True)

    def joined(name: str) -> Tensor:
        return torch.cat([getattr(result, name) for result in results]).cpu()

    maps = {name: joined(name).numpy() for name in ("mean", "lower", "upper", "projection", "naive")}
    truth = torch.cat(truths).cpu().numpy()
    misfit, converged = joined("misfit").numpy(), joined("converged").numpy()
    scores = score(StoredResult(maps, truth, [], misfit, converged, results[0].level, False, True, len(truth)))
    return {name: scores[name] for name in ("psnr", "coverage", "interval_score")}
