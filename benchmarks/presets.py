"""Train every preset on Fashion-MNIST for the same time, and reconstruct one case by every method."""

from common import print_table
from fashion import case_file, fashion_arguments, reconstruction_row, train_on_fashion

from injflow.model.presets import PRESETS

CASE = "fashion_cs25"
METHODS = ("full", "range", "projection", "csgm")


def main() -> None:
    arguments = fashion_arguments(__doc__, minutes=2).parse_args()
    case = case_file(arguments, CASE)
    rows = []
    for preset in PRESETS:
        prior = train_on_fashion(arguments, preset)
        for method in METHODS:
            row = reconstruction_row(
                case, arguments.out / f"{preset}_{method}.h5", "--prior", prior, "--method", method
            )
            rows.append({"preset": f"`{preset}`", "method": f"`{method}`"} | row)
    rows.append(
        {"preset": "none", "method": "`dpi`"} | reconstruction_row(case, arguments.out / "dpi.h5", "--method", "dpi")
    )
    print_table([{name: value for name, value in row.items() if name != "projection PSNR"} for row in rows])


if __name__ == "__main__":
    main()
