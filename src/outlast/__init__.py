"""Outlast: AI agents and workflows that outlast crashes, deploys and long waits for a person."""

from typing import TYPE_CHECKING

from outlast.core.extras import on_first_use

if TYPE_CHECKING:
    from outlast.agents.agent import Agent
    from outlast.agents.tools import tool
    from outlast.ambient_client.client import ambient, create_client
    from outlast.core.callers import Caller
    from outlast.core.error_codes import ErrorCode, is_error_code
    from outlast.core.errors import (
        FatalError,
        NotDone,
        OutcomeUnknown,
        OutlastError,
        RetryableError,
        UsageError,
    )
    from outlast.core.files import File
    from outlast.core.notifications import Notification
    from outlast.core.results import Err, Ok, Result
    from outlast.core.runs import Run, Wait
    from outlast.core.secrets import Secret
    from outlast.durable.approvals import Decision, request_approval
    from outlast.durable.children import RunHandle, call_agent
    from outlast.durable.continuation import continue_as_new
    from outlast.durable.deterministic import now, patched, random, sleep, uuid
    from outlast.durable.hooks import hook_url, wait_for_hook
    from outlast.durable.progress import progress
    from outlast.durable.questions import Confirmation, Question, ask, confirm
    from outlast.durable.scope import invocation_context
    from outlast.durable.steps import step
    from outlast.durable.workflows import workflow
    from outlast.runtime.runtime import Runtime
    from outlast.services.app_database.transactions import transaction
    from outlast.services.approvals.approval import Approval
else:  # So that `outlast.client` and `outlast.host` load nothing else.
    __getattr__ = on_first_use(
        __name__,
        {
            "agents.agent": ["Agent"],
            "agents.tools": ["tool"],
            "ambient_client.client": ["ambient", "create_client"],
            "core.callers": ["Caller"],
            "core.error_codes": ["ErrorCode", "is_error_code"],
            "durable.continuation": ["continue_as_new"],
            "core.errors": [
                "NotDone",
                "FatalError",
                "OutcomeUnknown",
                "OutlastError",
                "RetryableError",
                "UsageError",
            ],
            "core.files": ["File"],
            "core.notifications": ["Notification"],
            "core.results": ["Err", "Ok", "Result"],
            "core.runs": ["Run", "Wait"],
            "core.secrets": ["Secret"],
            "durable.approvals": ["Decision", "request_approval"],
            "durable.children": ["RunHandle", "call_agent"],
            "durable.deterministic": ["now", "patched", "random", "sleep", "uuid"],
            "durable.hooks": ["hook_url", "wait_for_hook"],
            "durable.progress": ["progress"],
            "durable.questions": ["Confirmation", "Question", "ask", "confirm"],
            "durable.scope": ["invocation_context"],
            "durable.steps": ["step"],
            "durable.workflows": ["workflow"],
            "runtime.runtime": ["Runtime"],
            "services.app_database.transactions": ["transaction"],
            "services.approvals.approval": ["Approval"],
        },
    )


__all__ = [
    "Agent",
    "Approval",
    "Caller",
    "Confirmation",
    "Decision",
    "Err",
    "ErrorCode",
    "FatalError",
    "File",
    "NotDone",
    "Notification",
    "Ok",
    "OutcomeUnknown",
    "OutlastError",
    "Question",
    "Result",
    "RetryableError",
    "Run",
    "RunHandle",
    "Runtime",
    "Secret",
    "UsageError",
    "Wait",
    "ambient",
    "ask",
    "call_agent",
    "confirm",
    "continue_as_new",
    "create_client",
    "hook_url",
    "invocation_context",
    "is_error_code",
    "now",
    "patched",
    "progress",
    "random",
    "request_approval",
    "sleep",
    "step",
    "tool",
    "transaction",
    "uuid",
    "wait_for_hook",
    "workflow",
]
