"""Where Temporal is, and the names that Outlast uses there. This module needs no extra."""

from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlencode

from outlast.core.runs import DEFAULT_QUEUE
from outlast.core.url_policy import LOOPBACK

_CLOUD = (".tmprl.cloud", ".api.temporal.io")


@dataclass(frozen=True)
class TemporalSettings:
    address: str
    namespace: str
    task_queue: str
    api_key: str | None = field(default=None, repr=False)
    tls: bool | None = None
    """None stands for true if there is an API key or a TLS file."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None
    tls_server_name: str | None = None
    ui_url: str | None = None

    @property
    def uses_tls(self) -> bool:
        is_implied = bool(self.api_key or self.tls_cert or self.tls_ca or self.tls_server_name)
        return is_implied if self.tls is None else self.tls

    def task_queue_of(self, queue: str) -> str:
        return self.task_queue if queue == DEFAULT_QUEUE else f"{self.task_queue}.{queue}"

    def own(self, *parts: str) -> str:
        """The name of a task queue or a workflow that is not an author's."""
        return "/".join([self.task_queue, *parts])

    @property
    def for_any_worker(self) -> str:
        return self.own("any")

    def link_to(self, run_id: str) -> str | None:
        """The page of Temporal's UI that lists a run's activations, if its place is known."""
        host = self.address.rpartition(":")[0]
        usual = f"http://{host}:8233" if host in LOOPBACK else None
        base = self.ui_url or ("https://cloud.temporal.io" if host.endswith(_CLOUD) else usual)
        query = urlencode({"query": activations_of(run_id)})
        return base and f"{base.rstrip('/')}/namespaces/{quote(self.namespace)}/workflows?{query}"


def activation_id(run_id: str, occasion: str) -> str:
    """Each wake has an id of its own, so that it cannot join an activation that is just ending."""
    return f"{quote(run_id, safe='')}/{occasion}"


def activations_of(run_id: str) -> str:
    """The filter for Temporal's list of workflows."""
    return f'WorkflowId STARTS_WITH "{activation_id(run_id, "")}"'
