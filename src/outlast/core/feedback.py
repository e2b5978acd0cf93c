"""What people have said of a run."""

from datetime import datetime
from typing import Literal

from outlast.core.codec import Record

Rating = Literal["positive", "negative"]
MAX_COMMENT = 4_000


class Feedback(Record):
    rating: Rating
    comment: str | None = None
    by: str
    at: datetime
