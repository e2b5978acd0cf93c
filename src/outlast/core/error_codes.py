"""Every error code, in one table that the SDK, the API and the docs all read."""

from typing import Literal, NamedTuple, TypeGuard

ErrorCode = Literal[
    "agent_not_found",
    "answer_invalid",
    "approval_pending",
    "backlog_full",
    "backup_failed",
    "binding_invalid",
    "blueprint_loop_limit",
    "blueprint_protocol_unsupported",
    "body_not_deterministic",
    "browser_unavailable",
    "busy",
    "caller_required",
    "capability_unavailable",
    "checkpoint_not_found",
    "collection_not_found",
    "config_invalid",
    "config_not_found",
    "configuration_invalid",
    "connection_arguments_invalid",
    "connection_authorization_failed",
    "connection_authorization_required",
    "connection_invalid",
    "connection_not_found",
    "connection_provider_failed",
    "connection_rate_limited",
    "connection_request_refused",
    "connection_timeout",
    "contract_malformed",
    "contract_unreachable",
    "contract_version_unsupported",
    "cost_limit_exceeded",
    "crash_loop",
    "database_damaged",
    "database_unavailable",
    "dataset_invalid",
    "document_empty",
    "document_exists",
    "document_not_found",
    "document_too_large",
    "document_unreadable",
    "document_unsupported",
    "embedding_model_mismatch",
    "eval_not_found",
    "extra_missing",
    "forbidden",
    "hook_backlog_full",
    "hook_taken",
    "host_exited",
    "idempotency_conflict",
    "internal",
    "key_exists",
    "key_not_found",
    "line_too_long",
    "mcp_unavailable",
    "memory_not_found",
    "migration_failed",
    "model_context_exceeded",
    "model_credit_exhausted",
    "model_moderated",
    "model_not_configured",
    "model_rate_limited",
    "model_reply_empty",
    "model_reply_incomplete",
    "model_reply_invalid",
    "model_request_refused",
    "model_unavailable",
    "not_found",
    "not_ready",
    "outcome_unknown",
    "outcome_unrouted",
    "project_invalid",
    "prompt_exists",
    "prompt_invalid",
    "prompt_not_found",
    "prompt_variable_missing",
    "prompt_would_empty",
    "rate_limited",
    "release_invalid",
    "release_not_found",
    "release_refused",
    "request_invalid",
    "request_too_large",
    "revision_conflict",
    "run_blocked",
    "run_cancelled",
    "run_failed",
    "run_held",
    "run_not_found",
    "run_state_conflict",
    "runtime_unreachable",
    "sandbox_exists",
    "sandbox_failed",
    "sandbox_not_found",
    "sandbox_unavailable",
    "schedule_invalid",
    "schedule_not_found",
    "schema_too_new",
    "secret_leaked",
    "secrets_key_mismatch",
    "secrets_not_found",
    "session_exists",
    "session_not_found",
    "signature_invalid",
    "state_invalid",
    "step_execution_failed",
    "step_interrupted",
    "step_limit_exceeded",
    "step_not_found",
    "storage_key_invalid",
    "storage_not_found",
    "storage_unavailable",
    "task_claimed",
    "task_not_found",
    "time_limit_exceeded",
    "token_limit_exceeded",
    "turn_limit_exceeded",
    "turn_restarted",
    "unauthorized",
    "usage_error",
    "value_invalid",
    "value_too_large",
    "version_changed",
    "version_conflict",
    "wait_closed",
    "wait_not_found",
    "workflow_input_invalid",
    "workflow_not_found",
    "workspace_invalid",
]
"""The value of `OutlastError.code`. docs/errors.md explains each code."""


class ErrorInfo(NamedTuple):
    status: int
    """The HTTP status of a response that carries the code."""
    text: str
    transient: bool = False
    """Whether the same call may succeed later, so that a step tries it again."""


CATALOGUE: dict[ErrorCode, ErrorInfo] = {
    "agent_not_found": ErrorInfo(404, "The workspace has no agent of that name."),
    "answer_invalid": ErrorInfo(400, "The answer does not fit the wait, which stays open."),
    "approval_pending": ErrorInfo(423, "The session waits for an approval. Decide that first."),
    "backlog_full": ErrorInfo(429, "Too many runs are queued. Try again later.", True),
    "backup_failed": ErrorInfo(500, "A backup could not be made or restored."),
    "binding_invalid": ErrorInfo(500, "A binding is undeclared, missing, or of another kind."),
    "blueprint_loop_limit": ErrorInfo(
        500, "The run has taken as many steps as its blueprint allows."
    ),
    "blueprint_protocol_unsupported": ErrorInfo(
        500, "An installed blueprint was built for another protocol version."
    ),
    "body_not_deterministic": ErrorInfo(
        500, "Workflow code did something that only a step may do."
    ),
    "browser_unavailable": ErrorInfo(
        503, "Chromium is missing, cannot be started, or has no room for another page."
    ),
    "busy": ErrorInfo(
        423, "An exclusive workflow is active, or the run that a chat history names."
    ),
    "caller_required": ErrorInfo(403, "That is kept for each tenant or user, and there is none."),
    "capability_unavailable": ErrorInfo(
        501, "The runtime does not offer that capability, or it is switched off."
    ),
    "checkpoint_not_found": ErrorInfo(404, "The project folder has no such checkpoint."),
    "collection_not_found": ErrorInfo(404, "No collection of that name holds a document."),
    "config_invalid": ErrorInfo(
        400, "The value does not fit the config model, the setting or the type asked for."
    ),
    "config_not_found": ErrorInfo(404, "No such config value, version or setting."),
    "configuration_invalid": ErrorInfo(
        500, "A variable or an option has a value that cannot work."
    ),
    "connection_arguments_invalid": ErrorInfo(
        400,
        "The connection has no such operation, or the arguments do not fit it. Nothing was sent.",
    ),
    "connection_authorization_failed": ErrorInfo(
        502, "The provider refused the connection's credential."
    ),
    "connection_authorization_required": ErrorInfo(
        409, "An operator has to authorize the connection in the Studio."
    ),
    "connection_invalid": ErrorInfo(
        400, "The connector's document, URL or credential cannot be used."
    ),
    "connection_not_found": ErrorInfo(404, "No connection of that id is installed."),
    "connection_provider_failed": ErrorInfo(
        502, "The provider cannot be reached, or answered with a server error.", True
    ),
    "connection_rate_limited": ErrorInfo(429, "The provider asks for fewer requests.", True),
    "connection_request_refused": ErrorInfo(502, "The provider refused the request."),
    "connection_timeout": ErrorInfo(
        504, "The provider did not answer in time. The call may have had its effect.", True
    ),
    "contract_malformed": ErrorInfo(502, "What answers at `OUTLAST_URL` gave no contract."),
    "contract_unreachable": ErrorInfo(
        503, "The contract could not be fetched from `OUTLAST_URL`.", True
    ),
    "contract_version_unsupported": ErrorInfo(
        501, "The runtime is too old for the client, or the reverse."
    ),
    "cost_limit_exceeded": ErrorInfo(500, "The run and its children have spent their money."),
    "crash_loop": ErrorInfo(500, "The run's worker died several times in a row without progress."),
    "database_damaged": ErrorInfo(
        500, "The database answers, but a table or a column is missing or corrupt."
    ),
    "database_unavailable": ErrorInfo(503, "The database cannot be reached or written.", True),
    "dataset_invalid": ErrorInfo(
        400, "A dataset or a case cannot be used. The message says where."
    ),
    "document_empty": ErrorInfo(400, "The document has no text that could be read."),
    "document_exists": ErrorInfo(409, "A document with that id was read from another file."),
    "document_not_found": ErrorInfo(404, "The collection has no document with that id."),
    "document_too_large": ErrorInfo(
        413, "The document is over a limit of size, pages or unpacked size."
    ),
    "document_unreadable": ErrorInfo(
        400, "The file is encrypted, cut off or damaged, or its encoding is unknown."
    ),
    "document_unsupported": ErrorInfo(415, "The file is in no format that can be read."),
    "embedding_model_mismatch": ErrorInfo(409, "The collection was embedded with another model."),
    "eval_not_found": ErrorInfo(404, "There is no eval with that id."),
    "extra_missing": ErrorInfo(501, "An optional part of Outlast is not installed."),
    "forbidden": ErrorInfo(
        403, "A foreign host or origin, a missing right, or another agent's or tenant's data."
    ),
    "hook_backlog_full": ErrorInfo(429, "Too many values already wait on that token."),
    "hook_taken": ErrorInfo(409, "Another unfinished run already listens on that token."),
    "host_exited": ErrorInfo(503, "The `outlast` process that a host drives has ended."),
    "idempotency_conflict": ErrorInfo(422, "The key or id was already used for another request."),
    "internal": ErrorInfo(500, "A fault in Outlast. The server's log has the details."),
    "key_exists": ErrorInfo(409, "A key of that name is in use."),
    "key_not_found": ErrorInfo(404, "There is no key of that name."),
    "line_too_long": ErrorInfo(413, "A line on the host protocol is over its limit."),
    "mcp_unavailable": ErrorInfo(502, "An MCP server cannot be started or reached.", True),
    "memory_not_found": ErrorInfo(404, "That person has no such note."),
    "migration_failed": ErrorInfo(
        500, "A migration of your tables could not be written or applied."
    ),
    "model_context_exceeded": ErrorInfo(
        400, "The request is too long for the model, even after compaction."
    ),
    "model_credit_exhausted": ErrorInfo(502, "The account at the provider has no credit left."),
    "model_moderated": ErrorInfo(
        400, "The provider's moderation refused the request or the reply."
    ),
    "model_not_configured": ErrorInfo(500, "No provider or model stands behind the binding."),
    "model_rate_limited": ErrorInfo(429, "The provider asks for fewer requests.", True),
    "model_reply_empty": ErrorInfo(502, "The model answered with nothing, several times in a row."),
    "model_reply_incomplete": ErrorInfo(
        502,
        "The reply was cut off by the limit of tokens or by a filter. The error has its partial "
        "text.",
    ),
    "model_reply_invalid": ErrorInfo(502, "The reply does not fit the requested structure.", True),
    "model_request_refused": ErrorInfo(502, "The provider refused the request or the key."),
    "model_unavailable": ErrorInfo(502, "The provider failed, or its reply broke off.", True),
    "not_found": ErrorInfo(404, "There is no such route."),
    "not_ready": ErrorInfo(503, "The server is stopping, or its database is away.", True),
    "outcome_unknown": ErrorInfo(500, "A `once` step was cut off, and may have had its effect."),
    "outcome_unrouted": ErrorInfo(
        500, "A step or a stage ended with an outcome that has no route."
    ),
    "project_invalid": ErrorInfo(
        400, "A path leaves the project, or a file is missing, too large or not text."
    ),
    "prompt_exists": ErrorInfo(409, "The catalogue already has a prompt with that key."),
    "prompt_invalid": ErrorInfo(
        409, "An instruction has a placeholder that its agent does not declare."
    ),
    "prompt_not_found": ErrorInfo(404, "The catalogue has no such prompt or version."),
    "prompt_variable_missing": ErrorInfo(400, "A placeholder of the prompt was given no value."),
    "prompt_would_empty": ErrorInfo(
        409, "An empty text would replace a prompt, and was not forced."
    ),
    "rate_limited": ErrorInfo(
        429, "The key, or the address that signs in, has made too many requests.", True
    ),
    "release_invalid": ErrorInfo(
        400, "The archive is malformed or too large, or it does not load."
    ),
    "release_not_found": ErrorInfo(404, "No such release is stored."),
    "release_refused": ErrorInfo(409, "The release is retired or in use, or it would block runs."),
    "request_invalid": ErrorInfo(400, "The request is malformed. The message names the member."),
    "request_too_large": ErrorInfo(413, "The request's body is over the limit."),
    "revision_conflict": ErrorInfo(
        409, "An artifact or a record is not as the commit expects. Nothing was changed."
    ),
    "run_blocked": ErrorInfo(409, "The code no longer matches the run's journal."),
    "run_cancelled": ErrorInfo(409, "The run was cancelled."),
    "run_failed": ErrorInfo(500, "An exception left the run's code."),
    "run_held": ErrorInfo(
        409, "The run is held, because its parent has failed or its database was restored."
    ),
    "run_not_found": ErrorInfo(404, "There is no run with that id."),
    "run_state_conflict": ErrorInfo(409, "The run's status does not allow the operation."),
    "runtime_unreachable": ErrorInfo(503, "No runtime answers at `OUTLAST_URL`.", True),
    "sandbox_exists": ErrorInfo(
        409, "The session's sandbox is live, so it cannot be made from an image."
    ),
    "sandbox_failed": ErrorInfo(422, "A file, image or set-up command of a sandbox failed."),
    "sandbox_not_found": ErrorInfo(404, "There is no such pool, sandbox or image."),
    "sandbox_unavailable": ErrorInfo(
        501, "bubblewrap is missing, or cannot isolate anything on this machine."
    ),
    "schedule_invalid": ErrorInfo(400, "The cron expression or the time zone cannot be used."),
    "schedule_not_found": ErrorInfo(404, "There is no schedule with that name."),
    "schema_too_new": ErrorInfo(500, "A newer release of Outlast has migrated the database."),
    "secret_leaked": ErrorInfo(500, "A value that was about to be stored holds a secret."),
    "secrets_key_mismatch": ErrorInfo(
        500, "A secret was encrypted with a key that this process lacks."
    ),
    "secrets_not_found": ErrorInfo(404, "There is no secret of that name."),
    "session_exists": ErrorInfo(409, "The agent already has a session of that name."),
    "session_not_found": ErrorInfo(
        404, "The agent has no session of that name, or it has no such message."
    ),
    "signature_invalid": ErrorInfo(403, "A signed URL or a webhook is forged, or too old."),
    "state_invalid": ErrorInfo(
        400, "The write does not fit the stage's state, which keeps its value."
    ),
    "step_execution_failed": ErrorInfo(
        500, "There is no fitting access: none, one that has ended, or one with too many rights."
    ),
    "step_interrupted": ErrorInfo(500, "A blueprint's code was cut off, and cannot go on."),
    "step_limit_exceeded": ErrorInfo(500, "The run has made too many steps and waits."),
    "step_not_found": ErrorInfo(404, "The run has no step at that position."),
    "storage_key_invalid": ErrorInfo(400, "That cannot be a bucket's name or an object's key."),
    "storage_not_found": ErrorInfo(404, "The bucket has no such object."),
    "storage_unavailable": ErrorInfo(503, "The object store cannot be reached or written.", True),
    "task_claimed": ErrorInfo(409, "Another client holds the task, or this claim has expired."),
    "task_not_found": ErrorInfo(404, "The run has no open task."),
    "time_limit_exceeded": ErrorInfo(500, "The run has used up its working time."),
    "token_limit_exceeded": ErrorInfo(500, "The run and its children have used up their tokens."),
    "turn_limit_exceeded": ErrorInfo(
        500, "The run and its children have used up their model calls."
    ),
    "turn_restarted": ErrorInfo(502, "A model call began again after some of its text was sent."),
    "unauthorized": ErrorInfo(401, "The request has no key, or one that is unknown or revoked."),
    "usage_error": ErrorInfo(500, "The SDK was used in a way that it does not allow."),
    "value_invalid": ErrorInfo(400, "A value does not match its type hint, or has no JSON form."),
    "value_too_large": ErrorInfo(413, "A value is over the limit of size or nesting."),
    "version_changed": ErrorInfo(500, "An agent's code has changed, and its version has not."),
    "version_conflict": ErrorInfo(409, "Somebody else has changed the value in the meantime."),
    "wait_closed": ErrorInfo(409, "The wait was already answered, or expired, or was cancelled."),
    "wait_not_found": ErrorInfo(404, "There is no wait with that id."),
    "workflow_input_invalid": ErrorInfo(400, "The input does not match the workflow's parameters."),
    "workflow_not_found": ErrorInfo(404, "The workspace has no workflow of that name."),
    "workspace_invalid": ErrorInfo(500, "The workspace cannot be loaded."),
}


def is_error_code(text: str) -> TypeGuard[ErrorCode]:
    """Return whether a string is one of Outlast's error codes, and narrow its type if so."""
    return text in CATALOGUE
