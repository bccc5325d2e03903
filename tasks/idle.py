"""Keeping a schedule's runs that found nothing to do from filling the server."""

from contextlib import suppress

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.runtime import deployment, flow_run

_SCHEDULED, _IDLE = "auto-scheduled", "idle"


def discard_idle_runs(this_one_too: bool) -> None:
    """Delete this deployment's earlier idle runs. With `this_one_too`, mark this run for the next one to delete.

    So the latest always shows that the schedule works. A run that a person started is never marked.
    """
    if deployment.id is None:
        return
    finished = {"type": {"any_": ["COMPLETED"]}}
    idle = {"deployment_id": {"any_": [deployment.id]}, "tags": {"all_": [_SCHEDULED, _IDLE]}, "state": finished}
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(idle)):
            # Another run may have deleted it meanwhile.
            with suppress(ObjectNotFound):
                client.delete_flow_run(run.id)
        if this_one_too and _SCHEDULED in flow_run.tags:
            client.update_flow_run(flow_run.id, tags=[*flow_run.tags, _IDLE])
