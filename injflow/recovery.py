"""The public names of `injflow.research.recovery`."""

from injflow.research.recovery import RecoveredNetwork, RecoveryReport, recover_weights

__all__ = ["RecoveredNetwork", "RecoveryReport", "recover_weights"]
