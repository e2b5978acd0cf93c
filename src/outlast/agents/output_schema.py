"""Structured output: the schema that an answer must match, and validation against it."""

from dataclasses import dataclass

from pydantic import BaseModel

from outlast.agents.records import OutputValidation
from outlast.core.codec import Json, check_depth, loads, validating
from outlast.core.errors import OutlastError
from outlast.core.schemas import fitted
from outlast.models.answers import demand_for, json_in


@dataclass(frozen=True)
class OutputSchema:
    schema: Json
    model: type[BaseModel] | None = None

    @property
    def demand(self) -> str:
        return demand_for(self.schema)

    def judge(self, answer: str) -> OutputValidation:
        text = json_in(answer)
        try:
            if self.model:
                with validating("The answer"):
                    valid = self.model.model_validate_json(text)
                return OutputValidation(output=valid.model_dump(mode="json", by_alias=True))
            check_depth(value := loads(text), "The answer")
            return OutputValidation(output=fitted("The answer", self.schema, value))
        except (ValueError, RecursionError) as error:
            return OutputValidation(fault=f"The answer is not JSON: {error}")
        except OutlastError as error:
            return OutputValidation(fault=error.message)
