"""Reading the weights of a ReLU network from its outputs alone."""

from injflow.research.recovery.result import RecoveredNetwork, RecoveryReport
from injflow.research.recovery.search import recover_weights

__all__ = ["RecoveredNetwork", "RecoveryReport", "recover_weights"]
