"""Starting a workflow from a form."""

from typing import Any

from fastapi import Response

from outlast.core.errors import OutlastError
from outlast.core.ids import derived_id, new_id
from outlast.durable.workflows import Workflow
from outlast.studio import forms
from outlast.studio.request_context import RequestContext, Visiting
from outlast.studio.routing import section

routes = section()


@routes.get("/playground/workflows/{name}")
async def show_form(visit: Visiting, name: str) -> Response:
    workflow = _workflow(visit, name)
    fields = forms.fields_of(workflow.signature.schema())
    return await visit.page(
        "start.html",
        workflow=workflow,
        fields=fields,
        raw=forms.whole({}, forms.sample(fields)),
    )


@routes.post("/playground/workflows/{name}")
async def start(visit: Visiting, name: str) -> Response:
    """Start the workflow. Submitting the same form twice starts only one run."""
    fields = forms.fields_of(_workflow(visit, name).signature.schema())
    form, raw = await visit.form(), forms.whole({})
    input = forms.value_of([raw] if raw.control in form else fields, form)
    if not isinstance(input, dict):
        raise OutlastError("request_invalid", "The input must be an object of arguments by name.")
    once = form.get("$once") or new_id("form")
    run = await visit.runtime.start(name, input, id=derived_id("run", once, name, input))
    return visit.done(to=visit.url("runs", run.id))


def _workflow(visit: RequestContext, name: str) -> Workflow[..., Any]:
    if name not in visit.workflows:
        raise OutlastError("workflow_not_found", f"The workspace has no workflow {name!r:.200}.")
    return visit.runtime.workspace.workflows[name]
