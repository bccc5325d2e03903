"""`python -m injflow.studies NAME` runs a study of `injflow.research.studies`."""

from injflow.research.studies.command import run

if __name__ == "__main__":
    run()
