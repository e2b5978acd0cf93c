"""The ids of responses and of their items. Each says where in which run a reply starts."""

import re
from typing import NamedTuple, Self

from outlast.core.errors import OutlastError

_ID = re.compile(r"(?:resp|msg|rs|fc)_([0-9a-f]{24})_(\d{1,18})(b?)(?:_\d+)?")


class ResponseId(NamedTuple):
    run_id: str
    after: int
    is_background: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        if (found := _ID.fullmatch(text)) is None:
            raise OutlastError("run_not_found", f"There is no response or item {text!r:.200}.")
        return cls(f"run_{found[1]}", int(found[2]), bool(found[3]))

    def spelled(self, prefix: str = "resp") -> str:
        return f"{prefix}_{self.run_id.partition('_')[2]}_{self.after}{'b' * self.is_background}"
