import json

import pytest
import torch

from injflow.research.studies import trefoil
from injflow.research.studies.command import STUDIES, main


@pytest.mark.parametrize("name", STUDIES)
def test_each_study_writes_its_numbers_and_its_figure(name, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(trefoil, "_CHECKED_POINTS", 4000)
    main([name, "--out", str(tmp_path), "--seeds", "2", "--effort", "0.002"])
    runs, printed = json.loads((tmp_path / f"{name}.json").read_text()), capsys.readouterr().out
    for variant, (first, second) in runs.items():
        assert f"| {variant} |" in printed
        assert first != second and all(0 < value < torch.inf for value in first.values())
    assert (tmp_path / f"{name}.png").stat().st_size > 5000


@pytest.mark.parametrize(("curve", "crossings"), [(trefoil.trefoil, [1, -1] * 3), (trefoil.unknot, [])])
def test_the_curves_are_what_they_are_called(curve, crossings):
    """Seen from above, a trefoil passes over and under itself in turn at three crossings. The unknot has none."""
    points = curve(torch.linspace(0.01, 0.01 + 2 * torch.pi, 302, dtype=torch.float64))
    starts, steps = points[:-1], points.diff(dim=0)

    def cross(a, b):
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]

    apart, turn = starts[None] - starts[:, None], cross(steps[:, None], steps[None])
    along = torch.stack([cross(apart, steps[None]), cross(apart, steps[:, None])]) / turn
    meets = ((along > 1e-6) & (along < 1 - 1e-6)).all(0)
    over = (-apart[..., 2][meets]).sign().tolist()
    assert over in (crossings, [-side for side in crossings])
