"""What does the work: the whole model, the model without couplings, and a free network, trained for equal times."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from builtin import ARCHITECTURE, IMAGE_SHAPE, add_data_flags, load_examples, train
from common import print_table
from raw_cases import Case, read_cases
from simulated import imported
from torch import Tensor

from injflow.core.settings import ReconstructSettings
from injflow.inference.grid.estimate import plug_and_play
from injflow.inference.preparation import Preparation
from injflow.model.grid.prior import GridPrior


class FreeNetwork(GridPrior):
    """The same network, whose outputs are added to the image. It has no gates, and no range."""

    def cleaned(
        self, x: Tensor, pyramid: Sequence[tuple[Tensor, Tensor]], outputs: Sequence[Tensor], level: Tensor
    ) -> Tensor:
        change = torch.zeros_like(pyramid[-1][0])
        for lifting, output in reversed(list(zip(self.transform, outputs, strict=True))):
            change = lifting.synthesise(change + output[:, :2], output[:, 2:8])
        return x + level * change


@torch.no_grad()
def psnr(prior: GridPrior, case: Case) -> float:
    [scan] = Preparation(imported(case.measured), prior.scale)()
    found = plug_and_play(prior, scan.model, ReconstructSettings().steps, raw=True)
    display = scan.display(found.model, found.image)
    image = scan.unit * display.centre if case.added_noise else scan.filled(found.model, found.image)
    assert image is not None
    return case.psnr(image[0, 0].numpy(), case.reference)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_flags(parser)
    parser.add_argument("scans", type=Path, help=read_cases.__doc__)
    parser.add_argument("--minutes", type=float, default=3, help="for each (default: %(default)s)")
    arguments = parser.parse_args()
    examples, haar = load_examples(arguments), ARCHITECTURE.model_copy(update={"couplings": False})
    variants = {
        "the whole model": (GridPrior, ARCHITECTURE),
        "without couplings": (GridPrior, haar),
        "a free network": (FreeNetwork, haar),
    }
    rows: list[dict[str, object]] = []
    for name, (kind, architecture) in variants.items():
        torch.manual_seed(0)
        prior = train(kind(architecture, IMAGE_SHAPE), examples, arguments.minutes, phases=["projection"])
        phase, scores = (
            prior.report["phases"]["projection"],
            [psnr(prior, case) for case in read_cases(arguments.scans)],
        )
        validation = f"{-10 * phase['best_loss'] / np.log(10):.2f}"
        rows.append({"model": name, "steps": phase["steps"], "patches": validation, "scans": f"{np.mean(scores):.2f}"})
    print_table(rows)


if __name__ == "__main__":
    main()
