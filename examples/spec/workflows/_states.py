from pydantic import BaseModel


class Request(BaseModel):
    intent: str


class Draft(BaseModel):
    run_id: str
    brief: dict[str, str | None] = {}
    text: str = ""
    feedback: list[str] = []
