"""No output and no log holds a patient's identifiers, unless the user asks for them."""

import gzip
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from mri_files import AXIAL, lines_of, noise, views, write_ismrmrd
from scanning import folder, fourier  # noqa: F401

import injflow
from injflow.cli import main
from injflow.core.scan_info import IDENTIFIERS
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.non_cartesian import radial

pytestmark = pytest.mark.usefixtures("folder")
PLANTED = {path: f"Planted{number}" for number, path in enumerate(IDENTIFIERS.values())} | {
    IDENTIFIERS["PatientName"]: "Quixote^Zoë",
    IDENTIFIERS["PatientBirthDate"]: "1957-03-04",
    IDENTIFIERS["StudyInstanceUID"]: "2.25.424242",
    "subjectInformation/patientWeight_kg": "PlantedWeight",
    "acquisitionSystemInformation/institutionName": "PlantedHospital",
}
TRACES = (b"Planted", b"Quixote", b"1957-03-04", b"19570304", b"2.25.424242")
QUICK = " --method naive --noise-std 0.01"


def write_scan(form):
    groups = {}
    for path, value in PLANTED.items():
        group, name = path.split("/")
        groups[group] = groups.get(group, "") + f"<{name}>{value}</{name}>"
    head = "".join(f"<{group}>{content}</{group}>" for group, content in groups.items())
    kspace = fourier(views((16, 16), 2))
    if form == "radial":
        points = radial(24, (16, 16))
        lines = [(noise(2, 32, seed=n), {}, {"traj": spoke}) for n, spoke in enumerate(points)]
        write_ismrmrd(lines, (16, 16), kind="radial", more=head)
    else:
        write_ismrmrd(lines_of(kspace, **AXIAL), (16, 16), more=head)
    if form == "fastmri":
        with h5py.File("scan.h5", "r+") as file:
            file.update(kspace=kspace[None], ismrmrd_header=file["dataset/xml"][0])
            file.attrs["patient_id"] = "PlantedHash"
            del file["dataset"]


def run(line):
    assert main(line.split()) == 0


def traced(*names):
    """The files, among these and in these folders, whose bytes hold anything that was planted."""
    files = [file for path in map(Path, names) for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    contents = {file: (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes()) for file in files}
    return [str(file) for file, content in contents.items() if any(trace in content for trace in TRACES)]


@pytest.mark.parametrize(
    ("form", "flag"), [("ismrmrd", ""), ("ismrmrd", "--anonymous"), ("fastmri", ""), ("radial", "")]
)
def test_nothing_that_was_planted_comes_out(form, flag, capsys):
    write_scan(form)
    exports = ["image.nii.gz", "image.npz", "image.tif", "image.cfl"]
    run(f"import scan.h5 --out imported.h5 --verbose {flag}")
    run(f"reconstruct scan.h5 --out result.h5 --verbose {flag}" + QUICK)
    run(f"reconstruct imported.h5 --out second.h5 --method naive {flag}")
    run("export result.h5 --format dicom --out dicom")
    for name in exports:
        run(f"export result.h5 --out {name}")
    for name in ("scan.h5", "imported.h5", "result.h5"):
        run(f"inspect {name} --json")
    injflow.save_result(injflow.reconstruct("scan.h5", method="naive"), "python.h5")
    Path("log").write_text("".join(capsys.readouterr()))
    assert traced("scan.h5", "imported.h5", "result.h5", "second.h5", "python.h5", "dicom", "log", *exports) == [
        "scan.h5"
    ]


def test_they_are_kept_on_request_as_far_as_dicom():
    write_scan("ismrmrd")
    run("import scan.h5 --out imported.h5 --no-anonymous")
    run("reconstruct scan.h5 --out result.h5 --no-anonymous" + QUICK)
    run("reconstruct imported.h5 --out second.h5 --method naive")
    run("reconstruct imported.h5 --out third.h5 --method naive --anonymous")
    run("export second.h5 --format dicom --out dicom")
    assert traced("imported.h5", "result.h5", "second.h5", "third.h5") == ["imported.h5", "result.h5", "second.h5"]
    assert len(traced("dicom")) == 2


def test_those_in_a_file_that_kept_them_unasked_reach_a_result_only_on_request():
    write_scan("ismrmrd")
    run("import scan.h5 --out imported.h5 --no-anonymous")
    with h5py.File("imported.h5", "r+") as file:
        origin = json.loads(file.attrs["provenance"])
        file.attrs["provenance"] = json.dumps(origin | {"settings": {"anonymous": None}})
    run("reconstruct imported.h5 --out plain.h5 --method naive")
    run("reconstruct imported.h5 --out asked.h5 --method naive --no-anonymous")
    for name, anonymous in (("python.h5", None), ("python_asked.h5", False)):
        scan = injflow.read_scan("imported.h5", anonymous=anonymous)
        injflow.save_result(injflow.reconstruct(scan, method="naive"), name)
    assert traced("plain.h5", "asked.h5", "python.h5", "python_asked.h5") == ["asked.h5", "python_asked.h5"]


def test_files_that_are_named_after_the_patient_are_recorded_by_their_role():
    write_scan("ismrmrd")
    Path("scan.h5").rename("meas_Quixote_Z.h5")
    Path("19570304").mkdir()
    np.save("19570304/Quixote_maps.npy", ring_of_coils(2, (16, 16)))
    for command in ("import", "reconstruct --method naive"):
        run(f"{command} meas_Quixote_Z.h5 --coil-maps 19570304/Quixote_maps.npy --out out.h5")
        assert traced("out.h5") == []
    Path("meas_Quixote_Z.h5").rename("knee.h5")
    assert injflow.read_scan("knee.h5").provenance["inputs"]["measurements"]["name"] == "knee.h5"
