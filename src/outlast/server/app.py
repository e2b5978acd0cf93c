"""Building the ASGI app from its routes and middleware."""

from fastapi import FastAPI, Response

from outlast import studio
from outlast.core.contract import release
from outlast.protocols import agui, ai_sdk, anthropic, mcp, openai, systemone
from outlast.protocols.http import JsonResponse
from outlast.runtime.manifest import Manifest
from outlast.runtime.runtime import Runtime
from outlast.server import (
    administration,
    agents,
    analytics,
    authorizing,
    blueprints,
    config,
    connections,
    errors,
    evals,
    inbox,
    metrics,
    objects,
    platform,
    prompts,
    rag,
    releases,
    runs,
    sandboxes,
    schedules,
    sessions,
    users,
    waits,
    workflows,
)
from outlast.server.access import AccessCheck
from outlast.server.guards import BodyLimit, HostAndOriginCheck, PathPrefix
from outlast.server.identity import Authenticate, Identifier


def create_app(
    runtime: Runtime, *, require_keys: bool | None = None, authenticate: Authenticate | None = None
) -> FastAPI:
    """Build the ASGI app that serves the Studio, the chat protocols, MCP and the operator API.

    Args:
        runtime: The runtime to serve. The app does not open it, so open it before any request.
        require_keys: Whether callers need an API key. By default they do, unless the runtime is
            `dev` and its database has no keys and was never used by `outlast serve`. Without keys,
            a request's `Host` header must be a loopback name or in `OUTLAST_ALLOWED_HOSTS`.
        authenticate: A function, sync or async, that is given each request which has no key, and
            returns its `Caller`, or None if it knows nobody. It takes the place of the workspace's
            `auth.py`, and makes `require_keys` true by default.

    Example:
        ```python
        runtime = Runtime("path/to/workspace")


        @contextlib.asynccontextmanager
        async def lifespan(app: FastAPI):
            async with runtime:
                yield


        app = FastAPI(lifespan=lifespan)
        app.mount("/outlast", create_app(runtime))
        ```
    """

    def has_keys() -> bool:
        return bool(authenticate or runtime.needs_keys) if require_keys is None else require_keys

    identifier = Identifier(runtime, authenticate)

    # The interactive docs pages are off, because they load their scripts from other sites.
    app = FastAPI(
        title="Outlast",
        version=release(),
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": errors.ErrorBody}},
    )

    app.state.runtime, app.state.has_keys = runtime, has_keys

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.head("/ready", include_in_schema=False)
    @app.get("/ready")
    async def ready() -> dict[str, str]:
        """Answer 503 while the server is stopping or its database does not respond."""
        await runtime.require_ready()
        return {"status": "ready"}

    @app.get("/api/manifest", response_model=Manifest)
    async def manifest() -> Response:
        """The agents and workflows that are not internal."""
        return JsonResponse(runtime.manifest())

    # Routes are tried in order, so those that get the most requests come first.
    for protocol in (openai, anthropic, agui, ai_sdk, systemone, mcp):
        app.include_router(protocol.router(runtime))
    for part in (
        runs,
        workflows,
        agents,
        analytics,
        blueprints,
        waits,
        inbox,
        sessions,
        schedules,
        config,
        prompts,
        objects,
        rag,
        connections,
        authorizing,
        sandboxes,
        platform,
        administration,
        users,
        releases,
        evals,
        metrics,
    ):
        app.include_router(part.router(runtime))
    studio.install(app)
    errors.install(app)
    app.add_middleware(BodyLimit, lambda: runtime.platform.environment)
    app.add_middleware(AccessCheck, runtime, identifier, has_keys)
    app.add_middleware(
        HostAndOriginCheck,
        lambda: runtime.platform.environment,
        has_keys,
        lambda: identifier.takes_people,
    )
    app.add_middleware(PathPrefix, lambda: runtime.platform.environment)
    return app
