from injflow.cli import run

run()
