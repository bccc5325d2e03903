"""One verdict for each image, with its reasons and its corrections in words."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

from injflow.core.errors import printable

TRUSTED, CHECK, DO_NOT_USE = VERDICTS = ("trusted", "check", "do not use")
"""From the best to the worst."""
TRUSTED_MEANS = "`trusted` means that the model fits this scan, not that every feature in the image is resolved."
FALLBACK = "fallback"
"""The estimator's name where a method gave up its learned prior."""

# The misfit is near 1 where the model holds. These are conventions, not tuned.
POOR_MISFIT = 1.5
WORST_MISFIT = 3.0
_IMAGES_NAMED = 20
_CHECK_THE_SCAN = "Check the operator and the noise level, which injflow inspect shows."

Finding = tuple[str, str]
"""A verdict, and the sentence that gives its reason."""


UNCHECKED: Finding = (
    CHECK,
    "No measurements were held back to check the result on. The default method with its self-check does that, "
    "unless the scan has too few to spare; then compare the image with another scan.",
)


def findings(converged: bool, misfit: float, flagged: bool, estimator: str) -> list[Finding]:
    """What any method's diagnostics say against one image."""
    found = []
    if not converged:
        found.append((DO_NOT_USE, f"The fit did not converge. {_CHECK_THE_SCAN}"))
    if not math.isfinite(misfit):
        found.append((DO_NOT_USE, f"Its misfit to the measurements is not a number. {_CHECK_THE_SCAN}"))
    elif misfit > POOR_MISFIT:
        verdict = DO_NOT_USE if misfit > WORST_MISFIT else CHECK
        found.append((verdict, f"It misses the measurements by {misfit:.3g} times the noise level. {_CHECK_THE_SCAN}"))
    if flagged:
        reason = "The scan is unlike the training images, so the error bars may be too narrow."
        found.append((CHECK, f"{reason} Use the built-in prior, or train on images like this one."))
    if estimator == FALLBACK:
        found.append((CHECK, "No learned prior was used, only smoothness. Expect fine detail to be missing."))
    return found


def conclude(found: Sequence[Finding]) -> tuple[str, str]:
    """The worst verdict, and all the reasons as one string. With no finding, they are `trusted` and empty."""
    worst = max((verdict for verdict, _ in found), key=VERDICTS.index, default=TRUSTED)
    return worst, " ".join(reason for _, reason in found if reason)


def judge(
    converged: Sequence[bool], misfit: Sequence[float], flagged: Sequence[bool] | None, estimator: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The verdicts of several images, and their reasons."""
    images = zip(converged, misfit, [False] * len(misfit) if flagged is None else flagged, estimator, strict=True)
    verdicts, reasons = zip(*(conclude(findings(*image)) for image in images), strict=True)
    return verdicts, reasons


def doubts(judged: Iterable[tuple[str, str]], numbers: Iterable[int] | None = None) -> list[str]:
    """Lines that name the images that are not trusted, the worst first, from each image's verdict and reasons."""
    images = list(zip(count() if numbers is None else numbers, judged, strict=False))
    return [
        f"{verdict} {line}"
        for verdict in (DO_NOT_USE, CHECK)
        for line in _grouped((number, reasons) for number, (own, reasons) in images if own == verdict)
    ]


def corrected(corrections: Iterable[str] | None, numbers: Iterable[int] | None = None) -> list[str]:
    """Lines that name the images whose instrument was corrected, and say how."""
    images = zip(count() if numbers is None else numbers, corrections or (), strict=False)
    return _grouped((number, sentences) for number, sentences in images if sentences)


def _grouped(numbered: Iterable[tuple[int, str]]) -> list[str]:
    """Images whose sentences differ only in their figures share a line, which gives the first one's."""
    groups: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for number, sentences in numbered:
        groups[re.sub(r"\d[\d.e+-]*", "", sentences)].append((number, sentences))
    lines = []
    for images in groups.values():
        named = ", ".join(str(number) for number, _ in images[:_IMAGES_NAMED])
        more = f" and {len(images) - _IMAGES_NAMED} more" if len(images) > _IMAGES_NAMED else ""
        whose = f"Image {images[0][0]}: " if len({sentences for _, sentences in images}) > 1 else ""
        lines.append(printable(f"image{'s' * (len(images) > 1)} {named}{more}. {whose}{images[0][1]}"))
    return lines
