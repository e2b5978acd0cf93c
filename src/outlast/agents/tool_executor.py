"""One tool call, from its approval to its result. This is workflow code, and is replayed."""

import functools
from dataclasses import dataclass

from outlast.agents import attachments, deferred_calls, tool_context
from outlast.agents.built_in import results
from outlast.agents.middleware.interface import Refused
from outlast.agents.middleware.tools import AWAITED, ToolChain
from outlast.agents.recorded_tools import answer_to_gate
from outlast.agents.records import DeferredCall, ToolCallPlan
from outlast.agents.run_context import AgentRunContext
from outlast.agents.tool_step import perform_tool, tool_step
from outlast.agents.tools import AnyTool
from outlast.agents.transcript import as_text
from outlast.connect.authorizing import authorized
from outlast.core.codec import Encoded, Json
from outlast.core.errors import FatalError, OutcomeUnknown, OutlastError, RetryableError
from outlast.core.events import ChildStarted
from outlast.core.ids import digest
from outlast.core.messages import Message, ToolCall
from outlast.core.outcomes import CallOutcome
from outlast.core.schemas import fitted
from outlast.durable.approvals import ApprovalWait, Decision, decision_on
from outlast.durable.children import RunHandle
from outlast.durable.commands import RunStep
from outlast.durable.instance import WorkflowInstance
from outlast.durable.questions import Question, ask


@dataclass(frozen=True)
class ToolExecutor:
    """Executes one tool call according to its plan."""

    instance: WorkflowInstance
    run_context: AgentRunContext
    call: ToolCall
    plan: ToolCallPlan
    number: str
    """`TURN.INDEX`: the number of the turn, and the index of the call in that turn."""

    async def result(self) -> Message | None:
        """Run the call and return its result, or None if the chat client must run the tool."""
        if self.plan.problem:
            return self._result_message(self.plan.problem, "not run")
        arguments, preface = Encoded(self.plan.arguments, self.plan.exact), ""
        if self.plan.terms.is_deferred:
            defer = functools.partial(deferred_calls.defer, self.run_context, self.call, self.plan)
            await self.instance.issue(RunStep(name="defer", fingerprint=self.number, perform=defer))
            return self._result_message(deferred_calls.AWAITING, "awaiting approval")
        if self.plan.gate is not None:
            decision = await self._approval(arguments)
            if decision.status == "rejected" and decision.timed_out:
                late = "Nobody approved this call in time, so it did not run."
                return self._result_message(late, "rejected")
            if decision.status == "rejected":
                why = f" The reason: {decision.reason}" if decision.reason else ""
                return self._result_message(
                    f"A person rejected this call, so it did not run.{why}", "rejected"
                )
            if decision.payload.json != arguments.json:
                arguments = decision.payload
                preface = (
                    f"A person changed the arguments to {as_text(arguments.json)}. The result:\n"
                )
        if self.plan.way == "client":
            return None
        try:
            for connection in self.plan.connections:
                if not await authorized(connection):
                    raise Refused(f"The user has not connected their {connection} account.")
            value, returned = await self._carry_out(arguments)
            text = as_text(value)
        except OutcomeUnknown as error:
            return self._result_message(preface + error.message, "outcome unknown")
        except Refused as refusal:
            return self._result_message(f"{preface}The tool did not run. {refusal}", "not run")
        except Exception as error:
            failure = f"The tool failed with {type(error).__name__}: {error}"
            return self._result_message(preface + failure, "failed")
        content = preface + await self._fitting(text or "(no output)", value)
        told = self._result_message(content, "done with edits" if preface else None)
        return told.model_copy(update=returned)

    def _result_message(self, content: str, outcome: CallOutcome | None) -> Message:
        return Message(
            role="tool",
            tool_call_id=self.call.id,
            content=content,
            is_error=outcome not in (None, "done with edits", "awaiting approval"),
            outcome=outcome,
        )

    async def _approval(self, asked: Encoded) -> Decision[Encoded]:
        name, arguments, schema = self.call.name, asked.json, self.plan.gate
        tool, terms, trial = (
            self.run_context.declared(name),
            self.plan.terms,
            self.run_context.trial,
        )

        def check(edit: Encoded) -> Encoded:
            if tool:
                return tool.revise(asked, edit.json)
            return Encoded(fitted("The input", schema, edit.json))

        decision: Decision[Encoded] = await self.instance.issue(
            ApprovalWait(
                fingerprint=self.number,
                title=f"Approve {name}",
                topic=name,
                token=self.call.id,
                payload=arguments,
                schema=schema,
                # The tool runs with the edited arguments, which an earlier approver has not seen.
                editable=(not terms.policy or terms.policy.approvals == 1)
                and (terms.editable or False),
                policy=terms.policy,
                preview=self.plan.preview,
                timeout=terms.timeout,
                fallback=terms.fallback,
                check=check,
                recorded=trial and answer_to_gate(trial.recording, name, arguments),
                restore=decision_on(asked, typed=Encoded.of),
            )
        )
        return decision

    async def _carry_out(self, arguments: Encoded) -> tuple[Json, dict[str, object]]:
        if self.plan.way == "question":
            answers = await ask(
                [Question(id="answer", question=arguments.json["question"])], to="caller"
            )
            return answers["answer"], {}
        tool = self.run_context.declared(self.call.name)
        if tool and self.plan.way == "body":
            return attachments.split_files(await tool.perform(arguments))
        is_once = self.plan.way == "step" and tool is not None and tool.effect == "once"
        policy = self.plan.model_copy(update={"effect": "once"}) if is_once else self.plan
        perform = functools.partial(self._perform, arguments)
        command = tool_step(self.call.name, arguments, perform, policy, fingerprint=self.number)
        command.is_safe_in_trial = True  # The run's context has only recorded tools then.
        if tool and self.plan.way == "step":
            command.limits = functools.partial(
                tool.limits, arguments, self.instance.origin.partition
            )
            command.accept = lambda given: Encoded(tool.accept(given))
            if checker := tool.checker:
                command.check_outcome = functools.partial(self._check, checker, arguments)
        value = await self.instance.issue(command)
        if self.plan.way == "step":
            return attachments.split_files(value)
        if AWAITED in value:
            return value[AWAITED], {}
        child = ChildStarted.model_validate(value | {"tool_call_id": self.call.id})
        self.instance.emit(child)
        return await RunHandle(child.run_id, child.name, lambda out: as_text(out.json)).result(), {}

    async def _perform(self, arguments: Encoded) -> Json:
        name = self.call.name
        try:
            tool = self.run_context.declared(name) or (await self.run_context.toolbox()).get(name)
        except OutlastError as error:
            raise (RetryableError(error.message) if error.transient else error) from None
        if tool is None or tool.way != self.plan.way:
            raise FatalError(f"The tool '{name}' has been removed, so it did not run.")
        tool_context.depth.set(self.run_context.given.depth)
        tool_context.approved.set(self.plan.preview)
        tool_context.current_model.set(lambda: self.run_context.model_chain)
        return await perform_tool(tool, arguments, self.run_context.setup.home, self._chain)

    async def _check(self, checker: AnyTool, arguments: Encoded) -> Json:
        return await perform_tool(checker, arguments, self.run_context.setup.home, self._chain)

    @property
    def _chain(self) -> ToolChain:
        has_gate = self.plan.has_gate or self.plan.gate is not None
        return ToolChain(self.run_context.middleware, has_gate, self.call.id)

    async def _fitting(self, text: str, value: Json) -> str:
        limit = self.run_context.setup.spill_over
        if limit is None or len(text) <= limit:
            return text
        name = f"{self.call.name}-{digest(self.instance.origin.run_id, self.number)[:8]}"

        async def spill() -> str:
            tool_context.current.set(self.run_context.setup.home)
            return await results.spill(name, value)

        try:
            return str(
                await self.instance.issue(
                    RunStep(
                        name="spill", fingerprint=self.number, perform=spill, is_safe_in_trial=True
                    )
                )
            )
        except Exception as error:
            problem = f"The result is too large, and no file could be made ({error})."
            return f"[{problem}]\n{results.ends_of(text, limit)}"


async def run_deferred(
    instance: WorkflowInstance, run_context: AgentRunContext, deferred: DeferredCall
) -> Json:
    """The code of the run to which a call that does not block its chat has moved."""
    plan = deferred.plan.model_copy(update={"exact": deferred.exact})
    result = await ToolExecutor(instance, run_context, deferred.call, plan, "1.0").result()
    assert result
    report = functools.partial(deferred_calls.report, deferred.call, result)
    await instance.issue(RunStep(name="report", perform=report, retries=8))
    return result.call_outcome
