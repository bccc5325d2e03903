"""Signs that an array is not centred Cartesian k-space, each told with the flag that puts it right."""

import numpy as np

from injflow.core.errors import InputError
from injflow.io.importers import coils
from injflow.io.importers.mri_header import non_cartesian
from injflow.io.importers.mri_source import KSpace
from injflow.io.importers.scan import Report
from injflow.physics.centre import full_centre

AXES = ("row", "column")
_LEAST_LINES = 8
_LEVEL, _PEAKED, _HOLLOW = 1.5, 30.0, 0.1
"""Ratios of the power near the centre of k-space to the power at its edge."""
_WIDE_LINES, _WIDE_SHARE = 6, 0.12
"""Most of k-space's power is in two or three lines, and most of an image's is spread over the object."""
_EMPTY = 0.3
"""An image whose middle has less than this share of its rim's brightness has its background there."""
_VIEW = 48


def check_kspace(source: KSpace, slices: np.ndarray, report: Report) -> None:
    """Refuse or warn, from these few slices."""
    coarse = tuple(min(side, 2 * _VIEW) for side in source.sides)
    power, repeats, picture = np.zeros(source.sides), np.zeros(source.sides, int), np.zeros(coarse)
    for number in slices:
        samples, mask = source.finite(number)
        power += np.square(np.abs(samples), dtype=float).sum(0) * mask
        repeats += mask
        if min(widths := full_centre(mask, _VIEW)) >= _LEAST_LINES:
            centre = coils.centred(samples, coarse)
            picture += np.abs(centre).max() * np.linalg.norm(coils.blurred_views(centre, widths), axis=0)
    if not power.any():
        return
    profiles = [_profile(power, repeats, axis) for axis in (0, 1)]
    ratios = np.array([_peakedness(profile) for profile in profiles])
    wide = [name for name, profile in zip(AXES, profiles, strict=True) if _is_wide(profile)]
    if (ratios < _HOLLOW).any():
        raise InputError(
            "its power is at the edge of k-space, so it is either not centred or non-Cartesian (spiral).\n"
            "Save it with the zero frequency at index N // 2, as fftshift gives it, or give --trajectory."
        )
    if np.max(ratios) > _PEAKED and np.min(ratios) < _LEVEL:
        raise non_cartesian(
            "every line passes through the centre, as radial spokes do, unless --axes is wrong "
            f"or one axis is transformed already: --hybrid {AXES[ratios.argmin()]}"
        )
    if np.max(ratios) < _LEVEL:
        report.doubt("the power does not peak at the centre, as it does in k-space. Check --variable and --axes.")
    elif wide:
        _doubt_hybrid(wide, report)
    else:
        _doubt_rolled(_rolled(picture), report)


def check_readout(hybrid: np.ndarray, plane: np.ndarray, along: np.ndarray, report: Report) -> None:
    """The same for a volume's readout. `hybrid` is (plane, K, H, W), and `along` marks the readout's samples."""
    if not along.all():
        report.did(
            f"The readouts lack {(~along).sum()} of {len(along)} samples, which count as zeros and blur along them."
        )
    centre = coils.centred(hybrid, tuple(min(side, _LEAST_LINES) for side in plane.shape))
    brightness = np.linalg.norm(centre.reshape(len(centre), -1).astype(complex), axis=1)
    if _is_wide(np.square(np.abs(coils.to_kspace(centre, (0,))), dtype=float).sum((1, 2, 3))):
        _doubt_hybrid(["readout"], report)
    elif _has_empty_middle(brightness):
        _doubt_rolled(["readout"], report)


def _doubt_hybrid(axes: list[str], report: Report) -> None:
    report.doubt(
        f"along its {' and '.join(axes)} axis the power is spread as an image's is. "
        f"If that has been transformed already, give --hybrid {' '.join(axes)}."
    )


def _doubt_rolled(axes: list[str], report: Report) -> None:
    if axes:
        report.doubt(
            "the image is empty in the middle and bright at the edge, as if rolled by half the field, which "
            f"fftshift(fft2(x)) gives. If so, give --roll {' '.join(axes)}."
        )


def _profile(power: np.ndarray, repeats: np.ndarray, axis: int) -> np.ndarray:
    """The mean power at each place along an axis, and NaN where nothing was measured."""
    total, count = power.sum(1 - axis), repeats.sum(1 - axis)
    return np.divide(total, count, out=np.full_like(total, np.nan), where=count > 0)


def _peakedness(profile: np.ndarray) -> float:
    lines = sorted(np.flatnonzero(~np.isnan(profile)), key=lambda line: abs(line - len(profile) // 2))
    if len(lines) < _LEAST_LINES:
        return np.nan
    inner, outer = (
        profile[part].mean() + 1e-12 * np.nanmean(profile)
        for part in (lines[: len(lines) // 4], lines[-(len(lines) // 4) :])
    )
    return float(inner / outer)


def _is_wide(profile: np.ndarray) -> bool:
    """Whether the power above the noise is shared by many lines: (Σ p)²/Σ p² counts them."""
    profile = profile[~np.isnan(profile)] / (np.nanmax(profile) or 1)
    above = (profile - 2 * np.quantile(profile, 0.1)).clip(min=0)
    return bool(above.sum() ** 2 > max(_WIDE_LINES, _WIDE_SHARE * len(profile)) * np.square(above).sum())


def _rolled(picture: np.ndarray) -> list[str]:
    """An object that fills the field leaves no empty band, but even it leaves the corners empty."""
    axes = [name for axis, name in enumerate(AXES) if _has_empty_middle(picture.mean(1 - axis))]
    block = tuple(max(1, side // 6) for side in picture.shape)
    middle, corners = (coils.centred(view, block).mean() for view in (picture, np.fft.fftshift(picture)))
    return list(AXES) if middle < _EMPTY * corners and corners > picture.mean() / 2 else axes


def _has_empty_middle(profile: np.ndarray) -> bool:
    middle, rim = (
        coils.centred(view[None], (1, max(1, len(profile) // 16))).mean()
        for view in (profile, np.fft.fftshift(profile))
    )
    return bool(middle < _EMPTY * rim)
