"""Every setting and its default. Importing this does not import torch."""

from injflow.core.settings.base import checked, load_settings
from injflow.core.settings.model import (
    AdaptSettings,
    CalibrateSettings,
    EvaluateSettings,
    ReconstructSettings,
    Steps,
    TrainSettings,
)
from injflow.core.settings.scans import ImportSettings, SimulateSettings

__all__ = [
    "AdaptSettings",
    "CalibrateSettings",
    "EvaluateSettings",
    "ImportSettings",
    "ReconstructSettings",
    "SimulateSettings",
    "Steps",
    "TrainSettings",
    "checked",
    "load_settings",
]
