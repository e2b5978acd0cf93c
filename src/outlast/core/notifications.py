"""What people and programs are told when a run needs somebody, and where it is sent."""

from datetime import datetime
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from outlast.core.codec import Record
from outlast.core.durations import seconds
from outlast.core.ids import digest
from outlast.core.runs import RunKind, WaitKind

EventType = Literal["wait_opened", "run_failed", "run_blocked", "outcome_unknown"]

_listed = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
_Names = Annotated[list[str], _listed]


class WaitSummary(Record):
    """A wait without its payload, which stays behind the sign-in."""

    id: str
    kind: WaitKind
    title: str
    topic: str | None = None
    role: str | None = None
    expires_at: datetime | None = None


class Notification(Record):
    """The argument of a workflow with `on=`, and the `data` of a webhook."""

    type: EventType | Literal["wait_reminder"]
    at: datetime
    run_id: str
    kind: RunKind
    name: str
    """The name of the run's workflow or agent."""
    tenant: str | None = None
    user: str | None = None
    url: str
    """The Studio's page for the wait, or else for the run."""
    wait: WaitSummary | None = None
    error: str | None = None
    step: str | None = None
    """The name of the step whose outcome is unknown."""

    @property
    def headline(self) -> str:
        """What has happened, in one line."""
        run = f"The {self.kind} '{self.name}'"
        if self.wait:
            still = "still " if self.type == "wait_reminder" else ""
            return f"{run} {still}waits for {self.wait.role or 'a person'}: {self.wait.title}"
        if self.step:
            return f"{run} does not know whether '{self.step}' had its effect"
        return f"{run} {'has failed' if self.type == 'run_failed' else 'is blocked'}"


class Subscription(Record):
    """A `[[notify]]` table of `outlast.toml`."""

    model_config = ConfigDict(extra="forbid")

    events: Annotated[list[EventType], _listed, Field(min_length=1)]
    name: str | None = None
    url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    secret_env: str | None = None
    apprise_env: str | None = None
    workflow: _Names = []
    agent: _Names = []
    topic: _Names = []
    role: _Names = []
    remind_after: Annotated[float, BeforeValidator(lambda given: seconds(str(given)))] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.url) == bool(self.apprise_env) or bool(self.url) != bool(self.secret_env):
            raise ValueError("give url with secret_env, or else apprise_env")
        if self.remind_after is not None and "wait_opened" not in self.events:
            raise ValueError("remind_after needs the event wait_opened")
        return self

    @property
    def target(self) -> str:
        """The name under which its deliveries are stored. A URL's path may be a secret."""
        host = self.url and f"{urlsplit(self.url).hostname} {digest(self.url)[:6]}"
        return self.name or host or self.apprise_env or ""
