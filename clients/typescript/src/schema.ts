// Written by `npm run generate`. Do not edit it.
export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        /**
         * Accepted
         * @description The response to a request that starts a run.
         */
        Accepted: {
            /** Run Id */
            run_id: string;
            /**
             * Status
             * @enum {string}
             */
            status: "queued" | "running" | "waiting" | "blocked" | "completed" | "failed" | "cancelled";
        };
        /**
         * ApprovalPolicy
         * @description Who may decide an approval, where that is not left to any operator.
         */
        ApprovalPolicy: {
            /** Role */
            role?: string | null;
            /**
             * Not Requester
             * @default false
             */
            not_requester: boolean;
            /**
             * Approvals
             * @default 1
             */
            approvals: number;
        };
        /**
         * Attachment
         * @description A message's reference to a file. The bytes are stored with the conversation's files.
         */
        Attachment: {
            /** Name */
            name: string;
            /** Media Type */
            media_type: string;
            /** Size */
            size: number;
            /** Sha256 */
            sha256: string;
            /** Encoding */
            encoding?: string | null;
            /** Area */
            area?: string | null;
            /** Owner */
            owner?: string | null;
        };
        /**
         * Block
         * @description One part of a reply, with the data that its provider needs back in later requests.
         */
        Block: {
            /**
             * Kind
             * @enum {string}
             */
            kind: "text" | "reasoning" | "tool_call";
            /**
             * Text
             * @default
             */
            text: string;
            /** Id */
            id?: string | null;
            /** Signature */
            signature?: string | null;
            /** Provider */
            provider?: string | null;
            /** Details */
            details?: {
                [key: string]: unknown;
            } | null;
        };
        /**
         * Caller
         * @description The person for whom a run was started. Read it from `invocation_context().caller`.
         *
         *     Args:
         *         user: The person's id in your application. The same id in another tenant is another person.
         *         tenant: The id of their organisation, if your application has such.
         *         roles: Their roles in your application.
         *         claims: Any other JSON about them, up to 16 KiB. It is stored with each of their runs.
         *
         *     Example:
         *         ```python
         *         await runtime.send("support", "Where is my order?", caller=Caller("ada", "acme"))
         *         ```
         */
        Caller: {
            /** User */
            user: string;
            /** Tenant */
            tenant?: string | null;
            /**
             * Roles
             * @default []
             */
            roles: string[];
            /** Claims */
            claims?: {
                [key: string]: unknown;
            };
        };
        /**
         * Checkpointed
         * @description The project's files were saved, before the run's first change to them.
         */
        Checkpointed: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default checkpointed
             * @constant
             */
            type: "checkpointed";
            /** Id */
            id: string;
            /** Tool */
            tool: string;
        };
        /** ChildEnded */
        ChildEnded: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default child_ended
             * @constant
             */
            type: "child_ended";
            /** Run Id */
            run_id: string;
            /**
             * Status
             * @enum {string}
             */
            status: "queued" | "running" | "waiting" | "blocked" | "completed" | "failed" | "cancelled";
        };
        /** ChildStarted */
        ChildStarted: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default child_started
             * @constant
             */
            type: "child_started";
            /** Run Id */
            run_id: string;
            /**
             * Kind
             * @enum {string}
             */
            kind: "workflow" | "agent";
            /** Name */
            name: string;
            /** Tool Call Id */
            tool_call_id?: string | null;
        };
        /**
         * Citation
         * @description A passage that a search has given to a model, or that a reply has cited.
         */
        Citation: {
            /** Page */
            page?: number | null;
            /** Sheet */
            sheet?: string | null;
            /** Heading */
            heading?: string | null;
            /** Collection */
            collection: string;
            /** Document Id */
            document_id: string;
            /** Source */
            source: string;
            /** Url */
            url: string;
            /** Quote */
            quote: string;
            /** Cited As */
            cited_as?: string | null;
        };
        /**
         * CommandOutput
         * @description Lines that a tool's command has written, while it is still running.
         */
        CommandOutput: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default command_output
             * @constant
             */
            type: "command_output";
            /** Step Id */
            step_id: string;
            /** Delta */
            delta: string;
        };
        /**
         * Cost
         * @description The tokens and the money that one or more model calls used. Costs can be added with `+`.
         */
        Cost: {
            tokens?: components["schemas"]["Tokens"];
            /** Usd */
            usd?: number | null;
        };
        /** ErrorBody */
        ErrorBody: {
            error: components["schemas"]["ErrorDetail"];
        };
        /** ErrorDetail */
        ErrorDetail: {
            /**
             * Code
             * @enum {string}
             */
            code: "agent_not_found" | "answer_invalid" | "approval_pending" | "backlog_full" | "backup_failed" | "binding_invalid" | "blueprint_loop_limit" | "blueprint_protocol_unsupported" | "body_not_deterministic" | "browser_unavailable" | "busy" | "caller_required" | "capability_unavailable" | "checkpoint_not_found" | "collection_not_found" | "config_invalid" | "config_not_found" | "configuration_invalid" | "connection_arguments_invalid" | "connection_authorization_failed" | "connection_authorization_required" | "connection_invalid" | "connection_not_found" | "connection_provider_failed" | "connection_rate_limited" | "connection_request_refused" | "connection_timeout" | "contract_malformed" | "contract_unreachable" | "contract_version_unsupported" | "cost_limit_exceeded" | "crash_loop" | "database_damaged" | "database_unavailable" | "dataset_invalid" | "document_empty" | "document_exists" | "document_not_found" | "document_too_large" | "document_unreadable" | "document_unsupported" | "embedding_model_mismatch" | "eval_not_found" | "extra_missing" | "forbidden" | "hook_backlog_full" | "hook_taken" | "host_exited" | "idempotency_conflict" | "internal" | "key_exists" | "key_not_found" | "line_too_long" | "mcp_unavailable" | "memory_not_found" | "migration_failed" | "model_context_exceeded" | "model_credit_exhausted" | "model_moderated" | "model_not_configured" | "model_rate_limited" | "model_reply_empty" | "model_reply_incomplete" | "model_reply_invalid" | "model_request_refused" | "model_unavailable" | "not_found" | "not_ready" | "outcome_unknown" | "outcome_unrouted" | "project_invalid" | "prompt_exists" | "prompt_invalid" | "prompt_not_found" | "prompt_variable_missing" | "prompt_would_empty" | "rate_limited" | "release_invalid" | "release_not_found" | "release_refused" | "request_invalid" | "request_too_large" | "revision_conflict" | "run_blocked" | "run_cancelled" | "run_failed" | "run_held" | "run_not_found" | "run_state_conflict" | "runtime_unreachable" | "sandbox_exists" | "sandbox_failed" | "sandbox_not_found" | "sandbox_unavailable" | "schedule_invalid" | "schedule_not_found" | "schema_too_new" | "secret_leaked" | "secrets_key_mismatch" | "secrets_not_found" | "session_exists" | "session_not_found" | "signature_invalid" | "state_invalid" | "step_execution_failed" | "step_interrupted" | "step_limit_exceeded" | "step_not_found" | "storage_key_invalid" | "storage_not_found" | "storage_unavailable" | "task_claimed" | "task_not_found" | "time_limit_exceeded" | "token_limit_exceeded" | "turn_limit_exceeded" | "turn_restarted" | "unauthorized" | "usage_error" | "value_invalid" | "value_too_large" | "version_changed" | "version_conflict" | "wait_closed" | "wait_not_found" | "workflow_input_invalid" | "workflow_not_found" | "workspace_invalid";
            /** Message */
            message: string;
        };
        /**
         * Exchange
         * @description One run of a session, with its messages and its outcome.
         */
        Exchange: {
            /** Run Id */
            run_id: string;
            /** Outcome */
            outcome: ("queued" | "running" | "waiting" | "retrying" | "blocked" | "completed" | "cancelled") | ("failed" | "outcome unknown" | "refused" | "cut off");
            error?: components["schemas"]["RunError"] | null;
            /**
             * Is Pruned
             * @default false
             */
            is_pruned: boolean;
            /**
             * Message Ids
             * @default []
             */
            message_ids: string[];
            /**
             * Left Out
             * @default []
             */
            left_out: components["schemas"]["Message"][];
        };
        /** Feedback */
        Feedback: {
            /**
             * Rating
             * @enum {string}
             */
            rating: "positive" | "negative";
            /** Comment */
            comment?: string | null;
            /** By */
            by: string;
            /**
             * At
             * Format: date-time
             */
            at: string;
        };
        /**
         * Message
         * @description One message of a conversation: a user's input, a model's reply or a tool's result.
         */
        Message: {
            /**
             * Role
             * @enum {string}
             */
            role: "user" | "assistant" | "tool";
            /**
             * Content
             * @default
             */
            content: string;
            /** Images */
            images?: string[];
            /** Files */
            files?: components["schemas"]["Attachment"][];
            /** Sent */
            sent?: components["schemas"]["Attachment"][];
            /** Steered By */
            steered_by?: string | null;
            /** Citations */
            citations?: components["schemas"]["Citation"][];
            /** Kind */
            kind?: string | null;
            /** Payload */
            payload?: unknown;
            /**
             * Id
             * @default
             */
            id: string;
            /** Parent Id */
            parent_id?: string | null;
            /** Client Id */
            client_id?: string | null;
            /** Source */
            source?: ("client" | "correction" | "summary" | "foreign" | "working" | "decision" | "refusal") | null;
            /** Covers */
            covers?: string | null;
            /** Rewritten */
            rewritten?: {
                [key: string]: unknown;
            } | null;
            /** Tool Calls */
            tool_calls?: components["schemas"]["ToolCall"][];
            /** Completion */
            completion?: ("complete" | "tool_calls" | "length" | "filtered") | null;
            /** Refusal */
            refusal?: string | null;
            /** Reasoning Content */
            reasoning_content?: string | null;
            /** Model */
            model?: string | null;
            /** Protocol */
            protocol?: string | null;
            /** Blocks */
            blocks?: components["schemas"]["Block"][];
            /** Opaque */
            opaque?: {
                [key: string]: unknown;
            };
            /** Prefix */
            prefix?: string | null;
            /** Tool Call Id */
            tool_call_id?: string | null;
            /**
             * Is Error
             * @default false
             */
            is_error: boolean;
            /** Outcome */
            outcome?: ("done" | "done with edits" | "awaiting approval" | "rejected" | "not run" | "failed" | "outcome unknown") | null;
        };
        /** MessageAdded */
        MessageAdded: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default message
             * @constant
             */
            type: "message";
            message: components["schemas"]["Message"];
        };
        /**
         * Notice
         * @description Something that an operator should read: a log line, or why the run is blocked.
         */
        Notice: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default notice
             * @constant
             */
            type: "notice";
            /**
             * Level
             * @enum {string}
             */
            level: "debug" | "info" | "warning" | "error";
            /** Message */
            message: string;
            /** Code */
            code?: ("agent_not_found" | "answer_invalid" | "approval_pending" | "backlog_full" | "backup_failed" | "binding_invalid" | "blueprint_loop_limit" | "blueprint_protocol_unsupported" | "body_not_deterministic" | "browser_unavailable" | "busy" | "caller_required" | "capability_unavailable" | "checkpoint_not_found" | "collection_not_found" | "config_invalid" | "config_not_found" | "configuration_invalid" | "connection_arguments_invalid" | "connection_authorization_failed" | "connection_authorization_required" | "connection_invalid" | "connection_not_found" | "connection_provider_failed" | "connection_rate_limited" | "connection_request_refused" | "connection_timeout" | "contract_malformed" | "contract_unreachable" | "contract_version_unsupported" | "cost_limit_exceeded" | "crash_loop" | "database_damaged" | "database_unavailable" | "dataset_invalid" | "document_empty" | "document_exists" | "document_not_found" | "document_too_large" | "document_unreadable" | "document_unsupported" | "embedding_model_mismatch" | "eval_not_found" | "extra_missing" | "forbidden" | "hook_backlog_full" | "hook_taken" | "host_exited" | "idempotency_conflict" | "internal" | "key_exists" | "key_not_found" | "line_too_long" | "mcp_unavailable" | "memory_not_found" | "migration_failed" | "model_context_exceeded" | "model_credit_exhausted" | "model_moderated" | "model_not_configured" | "model_rate_limited" | "model_reply_empty" | "model_reply_incomplete" | "model_reply_invalid" | "model_request_refused" | "model_unavailable" | "not_found" | "not_ready" | "outcome_unknown" | "outcome_unrouted" | "project_invalid" | "prompt_exists" | "prompt_invalid" | "prompt_not_found" | "prompt_variable_missing" | "prompt_would_empty" | "rate_limited" | "release_invalid" | "release_not_found" | "release_refused" | "request_invalid" | "request_too_large" | "revision_conflict" | "run_blocked" | "run_cancelled" | "run_failed" | "run_held" | "run_not_found" | "run_state_conflict" | "runtime_unreachable" | "sandbox_exists" | "sandbox_failed" | "sandbox_not_found" | "sandbox_unavailable" | "schedule_invalid" | "schedule_not_found" | "schema_too_new" | "secret_leaked" | "secrets_key_mismatch" | "secrets_not_found" | "session_exists" | "session_not_found" | "signature_invalid" | "state_invalid" | "step_execution_failed" | "step_interrupted" | "step_limit_exceeded" | "step_not_found" | "storage_key_invalid" | "storage_not_found" | "storage_unavailable" | "task_claimed" | "task_not_found" | "time_limit_exceeded" | "token_limit_exceeded" | "turn_limit_exceeded" | "turn_restarted" | "unauthorized" | "usage_error" | "value_invalid" | "value_too_large" | "version_changed" | "version_conflict" | "wait_closed" | "wait_not_found" | "workflow_input_invalid" | "workflow_not_found" | "workspace_invalid") | null;
            /** Step Id */
            step_id?: string | null;
        };
        /**
         * Preview
         * @description What an approver is shown of a call beside its arguments, such as the page that it is on.
         */
        Preview: {
            /**
             * Facts
             * @default {}
             */
            facts: {
                [key: string]: string;
            };
            /** Screenshot */
            screenshot?: string | null;
            /** Agent */
            agent?: string | null;
            /**
             * Digest
             * @default
             */
            digest: string;
        };
        /**
         * Progress
         * @description What a run last said with `progress`.
         */
        Progress: {
            /** Done */
            done?: number | null;
            /** Total */
            total?: number | null;
            /** Note */
            note?: string | null;
        };
        /** Progressed */
        Progressed: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default progress
             * @constant
             */
            type: "progress";
            /** Done */
            done?: number | null;
            /** Total */
            total?: number | null;
            /** Note */
            note?: string | null;
        };
        /** Reasoning */
        Reasoning: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default reasoning
             * @constant
             */
            type: "reasoning";
            /** Message Id */
            message_id: string;
            /** Attempt */
            attempt: number;
            /** Delta */
            delta: string;
        };
        /**
         * Run
         * @description One durable execution of a workflow, or of an agent on one message.
         *
         *     This is a snapshot. Fetch the run again to see later changes.
         */
        Run: {
            /** Id */
            id: string;
            /**
             * Kind
             * @enum {string}
             */
            kind: "workflow" | "agent";
            /** Name */
            name: string;
            /**
             * Status
             * @enum {string}
             */
            status: "queued" | "running" | "waiting" | "blocked" | "completed" | "failed" | "cancelled";
            /** Input */
            input: unknown;
            /** Output */
            output?: unknown;
            error?: components["schemas"]["RunError"] | null;
            /** Session Id */
            session_id?: string | null;
            /** Parent Id */
            parent_id?: string | null;
            /** Forked From */
            forked_from?: string | null;
            /** Key Id */
            key_id?: string | null;
            caller?: components["schemas"]["Caller"] | null;
            /** Tenant */
            tenant?: string | null;
            /** Version */
            version?: string | null;
            /** Digest */
            digest?: string | null;
            /** Release */
            release?: string | null;
            /** Folder */
            folder?: string | null;
            /** Held By */
            held_by?: string | null;
            /**
             * Generation
             * @default 0
             */
            generation: number;
            /**
             * Priority
             * @default normal
             */
            priority: "chat" | ("high" | "normal" | "low");
            /** Held Back */
            held_back?: string | null;
            progress?: components["schemas"]["Progress"] | null;
            /**
             * Feedback
             * @default []
             */
            feedback: components["schemas"]["Feedback"][];
            cost?: components["schemas"]["Cost"] | null;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** Started At */
            started_at?: string | null;
            /** Ended At */
            ended_at?: string | null;
            /** Wake At */
            wake_at?: string | null;
            /** Retry At */
            retry_at?: string | null;
            /**
             * Outcome
             * @description The status, or a more exact word: retrying, outcome unknown, refused or cut off.
             */
            readonly outcome: ("queued" | "running" | "waiting" | "retrying" | "blocked" | "completed" | "cancelled") | ("failed" | "outcome unknown" | "refused" | "cut off");
        };
        /** RunEnded */
        RunEnded: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default run_ended
             * @constant
             */
            type: "run_ended";
            /**
             * Status
             * @enum {string}
             */
            status: "queued" | "running" | "waiting" | "blocked" | "completed" | "failed" | "cancelled";
            /** Output */
            output?: unknown;
            error?: components["schemas"]["RunError"] | null;
        };
        /**
         * RunError
         * @description Why a run failed or is blocked.
         */
        RunError: {
            /**
             * Code
             * @enum {string}
             */
            code: "agent_not_found" | "answer_invalid" | "approval_pending" | "backlog_full" | "backup_failed" | "binding_invalid" | "blueprint_loop_limit" | "blueprint_protocol_unsupported" | "body_not_deterministic" | "browser_unavailable" | "busy" | "caller_required" | "capability_unavailable" | "checkpoint_not_found" | "collection_not_found" | "config_invalid" | "config_not_found" | "configuration_invalid" | "connection_arguments_invalid" | "connection_authorization_failed" | "connection_authorization_required" | "connection_invalid" | "connection_not_found" | "connection_provider_failed" | "connection_rate_limited" | "connection_request_refused" | "connection_timeout" | "contract_malformed" | "contract_unreachable" | "contract_version_unsupported" | "cost_limit_exceeded" | "crash_loop" | "database_damaged" | "database_unavailable" | "dataset_invalid" | "document_empty" | "document_exists" | "document_not_found" | "document_too_large" | "document_unreadable" | "document_unsupported" | "embedding_model_mismatch" | "eval_not_found" | "extra_missing" | "forbidden" | "hook_backlog_full" | "hook_taken" | "host_exited" | "idempotency_conflict" | "internal" | "key_exists" | "key_not_found" | "line_too_long" | "mcp_unavailable" | "memory_not_found" | "migration_failed" | "model_context_exceeded" | "model_credit_exhausted" | "model_moderated" | "model_not_configured" | "model_rate_limited" | "model_reply_empty" | "model_reply_incomplete" | "model_reply_invalid" | "model_request_refused" | "model_unavailable" | "not_found" | "not_ready" | "outcome_unknown" | "outcome_unrouted" | "project_invalid" | "prompt_exists" | "prompt_invalid" | "prompt_not_found" | "prompt_variable_missing" | "prompt_would_empty" | "rate_limited" | "release_invalid" | "release_not_found" | "release_refused" | "request_invalid" | "request_too_large" | "revision_conflict" | "run_blocked" | "run_cancelled" | "run_failed" | "run_held" | "run_not_found" | "run_state_conflict" | "runtime_unreachable" | "sandbox_exists" | "sandbox_failed" | "sandbox_not_found" | "sandbox_unavailable" | "schedule_invalid" | "schedule_not_found" | "schema_too_new" | "secret_leaked" | "secrets_key_mismatch" | "secrets_not_found" | "session_exists" | "session_not_found" | "signature_invalid" | "state_invalid" | "step_execution_failed" | "step_interrupted" | "step_limit_exceeded" | "step_not_found" | "storage_key_invalid" | "storage_not_found" | "storage_unavailable" | "task_claimed" | "task_not_found" | "time_limit_exceeded" | "token_limit_exceeded" | "turn_limit_exceeded" | "turn_restarted" | "unauthorized" | "usage_error" | "value_invalid" | "value_too_large" | "version_changed" | "version_conflict" | "wait_closed" | "wait_not_found" | "workflow_input_invalid" | "workflow_not_found" | "workspace_invalid";
            /** Message */
            message: string;
            /** Type */
            type?: string | null;
            /** Traceback */
            traceback?: string | null;
            /**
             * Step Ids
             * @default []
             */
            step_ids: string[];
            /** Partial Text */
            partial_text?: string | null;
            /** Changed Step */
            changed_step?: string | null;
        };
        /**
         * RunEvent
         * @description The data of one server-sent event.
         */
        RunEvent: components["schemas"]["RunStarted"] | components["schemas"]["Text"] | components["schemas"]["Reasoning"] | components["schemas"]["TurnRestarted"] | components["schemas"]["MessageAdded"] | components["schemas"]["ToolCalled"] | components["schemas"]["ToolReturned"] | components["schemas"]["StepStarted"] | components["schemas"]["StepEnded"] | components["schemas"]["WaitOpened"] | components["schemas"]["WaitClosed"] | components["schemas"]["ChildStarted"] | components["schemas"]["ChildEnded"] | components["schemas"]["StateChanged"] | components["schemas"]["Progressed"] | components["schemas"]["CommandOutput"] | components["schemas"]["Checkpointed"] | components["schemas"]["Usage"] | components["schemas"]["Notice"] | components["schemas"]["RunEnded"];
        /** RunStarted */
        RunStarted: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default run_started
             * @constant
             */
            type: "run_started";
            /** Run Id */
            run_id: string;
            /**
             * Kind
             * @enum {string}
             */
            kind: "workflow" | "agent";
            /** Name */
            name: string;
        };
        /**
         * Session
         * @description A conversation with one agent.
         */
        Session: {
            /** Agent */
            agent: string;
            /** Id */
            id: string;
            /** Head Id */
            head_id: string;
            /**
             * Updated At
             * Format: date-time
             */
            updated_at: string;
            /** Tenant */
            tenant?: string | null;
            /** User */
            user?: string | null;
            /**
             * Title
             * @default
             */
            title: string;
        };
        /**
         * SessionDetail
         * @description A session with the messages of one branch, and its shared state.
         */
        SessionDetail: {
            /** Agent */
            agent: string;
            /** Id */
            id: string;
            /** Head Id */
            head_id: string;
            /**
             * Updated At
             * Format: date-time
             */
            updated_at: string;
            /** Tenant */
            tenant?: string | null;
            /** User */
            user?: string | null;
            /**
             * Title
             * @default
             */
            title: string;
            /** Messages */
            messages: components["schemas"]["Message"][];
            /** Exchanges */
            exchanges: components["schemas"]["Exchange"][];
            /** Tips */
            tips: string[];
            /** State */
            state: {
                [key: string]: unknown;
            };
            /** Files Prefix */
            files_prefix: string;
        };
        /**
         * StateChanged
         * @description A key of the conversation's shared state has a new value.
         */
        StateChanged: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default state_changed
             * @constant
             */
            type: "state_changed";
            /** Key */
            key: string;
            /** Value */
            value: unknown;
        };
        /** StepEnded */
        StepEnded: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default step_ended
             * @constant
             */
            type: "step_ended";
            /** Step Id */
            step_id: string;
            /** Name */
            name: string;
            /** Attempt */
            attempt: number;
            /**
             * Status
             * @enum {string}
             */
            status: "completed" | "retrying" | "failed" | "dropped";
            /** Error */
            error?: string | null;
            /** Error Type */
            error_type?: string | null;
            /** Retry At */
            retry_at?: string | null;
        };
        /** StepStarted */
        StepStarted: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default step_started
             * @constant
             */
            type: "step_started";
            /**
             * Kind
             * @default step
             */
            kind: ("step" | "turn" | "tool" | "timeout") | ("approval" | "question" | "confirmation" | "hook" | "timer" | "child");
            /** Step Id */
            step_id: string;
            /** Name */
            name: string;
            /** Attempt */
            attempt: number;
        };
        /**
         * Text
         * @description A piece of an assistant message that is still being written.
         */
        Text: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default text
             * @constant
             */
            type: "text";
            /** Message Id */
            message_id: string;
            /** Attempt */
            attempt: number;
            /** Delta */
            delta: string;
        };
        /**
         * Tokens
         * @description The token counts of one or more model calls. Counts can be added with `+`.
         */
        Tokens: {
            /**
             * Input
             * @default 0
             */
            input: number;
            /**
             * Output
             * @default 0
             */
            output: number;
            /**
             * Cached
             * @default 0
             */
            cached: number;
            /**
             * Cache Write
             * @default 0
             */
            cache_write: number;
            /**
             * Reasoning
             * @default 0
             */
            reasoning: number;
        };
        /**
         * ToolCall
         * @description A model's request to run a tool.
         */
        ToolCall: {
            /** Id */
            id: string;
            /** Name */
            name: string;
            /** Arguments */
            arguments: string;
            /** Opaque */
            opaque?: {
                [key: string]: unknown;
            };
            /**
             * For Client
             * @default false
             */
            for_client: boolean;
            /** Fault */
            fault?: string | null;
        };
        /** ToolCalled */
        ToolCalled: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default tool_called
             * @constant
             */
            type: "tool_called";
            call: components["schemas"]["ToolCall"];
        };
        /** ToolReturned */
        ToolReturned: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default tool_returned
             * @constant
             */
            type: "tool_returned";
            /** Name */
            name: string;
            message: components["schemas"]["Message"];
        };
        /**
         * TurnRestarted
         * @description The model call starts again. Discard whatever was streamed for this message.
         */
        TurnRestarted: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default turn_restarted
             * @constant
             */
            type: "turn_restarted";
            /** Message Id */
            message_id: string;
        };
        /**
         * Usage
         * @description What one call to a model has used, even if the call then failed.
         */
        Usage: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default usage
             * @constant
             */
            type: "usage";
            /** Model */
            model: string;
            cost: components["schemas"]["Cost"];
            /** Step Id */
            step_id?: string | null;
            /** Provider */
            provider?: string | null;
            /** Completion */
            completion?: ("complete" | "tool_calls" | "length" | "filtered") | null;
        };
        /**
         * Wait
         * @description A durable pause of a run: an approval, question, confirmation, hook, timer or child.
         *
         *     This is a snapshot. Fetch the wait again to see later changes.
         */
        Wait: {
            /** Id */
            id: string;
            /** Run Id */
            run_id: string;
            /**
             * Kind
             * @enum {string}
             */
            kind: "approval" | "question" | "confirmation" | "hook" | "timer" | "child";
            /**
             * Status
             * @enum {string}
             */
            status: "pending" | "answered" | "expired" | "cancelled";
            /** Title */
            title: string;
            /** Topic */
            topic?: string | null;
            /** Token */
            token?: string | null;
            /** Tenant */
            tenant?: string | null;
            /** Payload */
            payload?: unknown;
            preview?: components["schemas"]["Preview"] | null;
            /** Schema */
            schema?: unknown;
            /** Editable */
            editable?: boolean | string[] | null;
            /** Audience */
            audience?: ("operator" | "caller") | null;
            policy?: components["schemas"]["ApprovalPolicy"] | null;
            /** Approved By */
            approved_by?: string[] | null;
            /** Answer */
            answer?: unknown;
            /** Answered By */
            answered_by?: string | null;
            /** Reason */
            reason?: string | null;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** Expires At */
            expires_at?: string | null;
            /** Fallback */
            fallback?: ("approve" | "reject") | null;
            /** Closed At */
            closed_at?: string | null;
            /**
             * Outcome
             * @description The decision, such as `approved by silence` or `declined`, or else the status.
             * @enum {string}
             */
            readonly outcome: "pending" | "answered" | "approved" | "approved with edits" | "approved by silence" | "rejected" | "rejected by silence" | "confirmed" | "declined" | "expired" | "cancelled";
        };
        /** WaitClosed */
        WaitClosed: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default wait_closed
             * @constant
             */
            type: "wait_closed";
            wait: components["schemas"]["Wait"];
        };
        /** WaitOpened */
        WaitOpened: {
            /**
             * Seq
             * @default 0
             */
            seq: number;
            /** At */
            at?: string | null;
            /**
             * Type
             * @default wait_opened
             * @constant
             */
            type: "wait_opened";
            wait: components["schemas"]["Wait"];
        };
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
