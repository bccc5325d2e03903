"""Stops a service's processes once the service itself is gone, however it ended.

It reads their marks from standard input. Only the service holds the other end, so the input ends when it does.
"""

import sys

from injflow.pipelines.processes import stop_family

if __name__ == "__main__":
    for mark in reversed(sys.stdin.read().split()):
        stop_family(mark)
