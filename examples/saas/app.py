"""The application with Outlast mounted in it. Serve it with `uvicorn app:app`."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import shop
from fastapi import FastAPI, Request

from outlast import Caller, Runtime
from outlast.server import create_app

HERE = Path(__file__).parent


async def authenticate(request: Request) -> Caller | None:
    account = shop.signed_in(request)
    return Caller(account.id, account.company, account.roles) if account else None


def make_app(runtime: Runtime) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with runtime:
            for company in {account.company for account in shop.ACCOUNTS.values()}:
                documents = runtime.client.for_tenant(company).rag
                (await documents.sync(f"handbooks/{company}", collection="handbook")).unwrap()
            yield

    app = FastAPI(lifespan=lifespan)
    app.include_router(shop.routes)
    app.mount("/assistant", create_app(runtime, authenticate=authenticate))
    return app


app = make_app(Runtime(HERE))
