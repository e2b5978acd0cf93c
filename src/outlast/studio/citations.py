"""The page that a citation leads to. Its link is signed, so it needs no sign-in."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import ConfigDict

from outlast.core.error_codes import CATALOGUE
from outlast.core.errors import OutlastError
from outlast.rag.citations import PATH, Cited, text_of
from outlast.studio.request_context import Visiting

# Not a `section`, whose error page would show the Studio's menu to anybody.
routes = APIRouter()


class Link(Cited):
    model_config = ConfigDict(defer_build=False)  # FastAPI needs the fields at once.

    expires: int = 0
    signature: str = ""


@routes.get(PATH)
async def show(visit: Visiting, link: Annotated[Link, Query()]) -> Response:
    platform = visit.runtime.platform
    try:
        platform.verify_link(link.permission, link.expires, link.signature)
        chunks = await text_of(platform, link)
    except OutlastError as error:
        refusal = visit.fragment("citation.html", cited=None, problem=error)
        refusal.status_code = CATALOGUE[error.code].status
        return refusal
    return visit.fragment("citation.html", cited=link, chunks=chunks)
