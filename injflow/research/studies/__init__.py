"""Experiments that check the paper's claims: `python -m injflow.studies NAME`. The main job does not import them."""
