from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel

from outlast.studio import forms
from tests.kit import refused


class Order(BaseModel):
    price: Decimal
    due: datetime | None = None
    note: str = "a\r\nb"
    count: int = 2**70


def read(**typed):
    fields = forms.fields_of(Order.model_json_schema())
    shown = {field.control: field.text.replace("\r\n", "\n") for field in fields}
    return forms.value_of(fields, shown | {f":{name}": text for name, text in typed.items()})


def test_digits_are_kept_and_so_is_what_was_not_touched():
    assert read(price="19.90") == {"price": "19.90", "due": None, "note": "a\r\nb", "count": 2**70}


def test_a_number_is_no_date():
    assert read(due=" 2027-01-31 09:30Z")["due"] == "2027-01-31T09:30:00+00:00"
    with refused("request_invalid", "year-month-day") as caught:
        read(due="1430", count="many")
    assert list(caught.value.faults) == ["due", "count"]
