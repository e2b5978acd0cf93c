"""What `outlast config set` accepts, and the values until somebody does."""

from pydantic import BaseModel, Field


class Config(BaseModel):
    max_refund: float = Field(default=50, gt=0)
