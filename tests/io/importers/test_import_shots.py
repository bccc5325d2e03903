"""The shots of an ISMRMRD scan, from the order of its lines."""

import numpy as np
import pytest
from mri_files import AXIAL, flag, lines_of, spectrum, views, write_ismrmrd
from scanning import complex_y, folder, imported  # noqa: F401

pytestmark = pytest.mark.usefixtures("folder")
SIDES = (32, 40)
KSPACE = spectrum(views(SIDES, 2), (1, 2))
SHUFFLED = np.random.default_rng(0).permutation(32)
IMPORT = "scan.h5 --noise-std 0.01 "


def timed(lines, rows, times):
    """The lines of those rows, with these time stamps."""
    pairs = zip(rows, times, strict=True)
    return [(*lines[row][:2], lines[row][2] | {"acquisition_time_stamp": time}) for row, time in pairs]


@pytest.mark.parametrize(("echo_train", "length"), [(1, 4), ("", 4), (5, 5), (100, 32)])
def test_each_slice_is_cut_into_trains_or_eight_blocks_in_the_order_of_its_records(echo_train, length):
    first, second = (lines_of(KSPACE, {"slice": number}) for number in (0, 1))
    lines = [line for place, row in enumerate(SHUFFLED) for line in (first[row], second[place])]
    write_ismrmrd(lines, SIDES, echo_train=echo_train)
    shots = imported(IMPORT)[0].operator.shots
    assert shots.shape == (2, 32, 1)
    assert shots[0, SHUFFLED, 0].tolist() == shots[1, :, 0].tolist() == (np.arange(32) // length).tolist()


@pytest.mark.parametrize("field", ["acquisition_time_stamp", "scan_counter"])
def test_a_file_that_was_sorted_by_row_still_tells_its_order(field):
    write_ismrmrd([(*line[:2], {field: time}) for line, time in zip(lines_of(KSPACE), SHUFFLED, strict=True)], SIDES)
    np.testing.assert_array_equal(imported(IMPORT)[0].operator.shots[:, 0], SHUFFLED // 4)


def test_a_train_that_holds_calibration_lines_ends_at_its_pause():
    lines, places = lines_of(KSPACE), np.arange(32)
    for row in (13, 15, 17, 19):
        lines[row] = (*lines[row][:2], flag("PARALLEL_CALIBRATION"))
    write_ismrmrd(timed(lines, SHUFFLED, 1200 * (places // 8) + 4 * (places % 8)), SIDES, echo_train=8)
    operator = imported(IMPORT)[0].operator
    np.testing.assert_array_equal(operator.shots[SHUFFLED, 0], places // 8 * operator.array[SHUFFLED, 0])


@pytest.mark.parametrize("echo_train", [1, 4])
def test_an_averaged_line_belongs_to_the_shot_that_measured_it_first(echo_train):
    each_train_twice = np.repeat(SHUFFLED.reshape(8, 4), 2, 0).ravel()
    lines = lines_of(KSPACE)
    write_ismrmrd([lines[row] for row in (*each_train_twice, *range(32))], SIDES, echo_train=echo_train)
    np.testing.assert_array_equal(imported(IMPORT)[0].operator.shots[SHUFFLED, 0], np.arange(32) // 4)


@pytest.mark.parametrize("flags", ["", "--trim", "--size 20", "--size 48", "--accelerate 2", "--mask mask.npy"])
@pytest.mark.parametrize(
    ("read", "phase"),
    [((1, 0, 0), (0, 1, 0)), ((-1, 0, 0), (0, -1, 0)), ((0, 1, 0), (1, 0, 0)), ((0, 1, 0), (-1, 0, 0))],
)
def test_the_shots_follow_the_samples(read, phase, flags):
    """Each line holds a point's k-space, as strong as the number of its shot plus 1."""
    strengths = np.broadcast_to(1 + SHUFFLED.argsort()[:, None] // 4, (1, *SIDES))
    lines = lines_of(strengths, **AXIAL | {"read_dir": read, "phase_dir": phase})
    write_ismrmrd([lines[row] for row in SHUFFLED], SIDES, shown=(32, 20))
    np.save("mask.npy", (np.arange(32) % 3 != 1)[:, None])
    scans = imported(IMPORT + f"--roll none --hybrid none {flags}")[0]
    measured, sizes = scans.operator.array != 0, np.abs(complex_y(scans))[0, 0]
    assert scans.operator.shots.shape.index(1) == read[0] ** 2
    shots = np.broadcast_to(scans.operator.shots, measured.shape)
    np.testing.assert_allclose(sizes[measured] / (1 + shots[measured]), 2**0.5 if flags == "--trim" else 1, rtol=1e-4)


def test_a_trimmed_phase_encoding_takes_the_nearest_lines_shot():
    lines = lines_of(KSPACE)
    write_ismrmrd([lines[row] for row in SHUFFLED], SIDES, shown=(16, 40))
    np.testing.assert_array_equal(imported(IMPORT + "--trim")[0].operator.shots[:, 0], SHUFFLED.argsort()[::2] // 4)


def test_arrays_and_lines_that_are_not_k_space_have_no_shots():
    np.save("scan.npy", KSPACE)
    write_ismrmrd(lines_of(spectrum(views(SIDES, 2), (2,))), SIDES)
    assert imported("scan.npy")[0].operator.shots is None
    assert imported(IMPORT + "--hybrid row")[0].operator.shots is None
