"""What the operator API's routes share in reading a request."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Header
from pydantic import BaseModel

from outlast.core.codec import Json


def _user(x_outlast_user: Annotated[str, Header(max_length=600)] = "api") -> str:
    return unquote(x_outlast_user)


User = Annotated[str, Depends(_user)]
"""Who the caller says that they are. It is kept with their answers."""


def takes(model: type[BaseModel] | None = None) -> dict[str, Json]:
    """The OpenAPI description of a body that a route reads itself, under our own limits."""
    schema = model.model_json_schema() if model else {}
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}
