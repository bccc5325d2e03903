"""Pyro keeps its handlers and parameters in globals, so threads take turns at it."""

import threading

PYRO_LOCK = threading.Lock()
