from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from outlast.core.codec import dumps, loads
from outlast.core.events import EVENTS, Reasoning, Text, TurnRestarted
from outlast.engine.store.event_batches import packed, unpacked

START = datetime(2026, 1, 1, tzinfo=UTC)
DELTAS = st.sampled_from(["", "a", "tea ", "\N{TEACUP WITHOUT HANDLE}", "\ud83c", "\udf75", "\0"])
PIECE = {"message_id": st.sampled_from("ab"), "attempt": st.integers(1, 2), "delta": DELTAS}
EVENT = st.one_of(
    st.builds(Text, message_id=st.just("a"), attempt=st.just(1), delta=DELTAS),
    st.builds(Text, **PIECE),
    st.builds(Reasoning, **PIECE),
    st.builds(TurnRestarted, message_id=st.just("a")),
)


def numbered(events):
    stamps = ({"seq": n, "at": START + timedelta(microseconds=n * n)} for n in range(1, 10**6))
    return [event.model_copy(update=stamp) for event, stamp in zip(events, stamps, strict=False)]


@given(st.lists(EVENT, max_size=20).map(numbered), st.integers(0, 20))
def test_events_come_back_as_they_were_from_any_point(events, after):
    assert [*unpacked(loads(dumps(packed(events))), after)] == events[after:]


def test_a_reply_is_one_stored_event_which_is_valid_without_its_pieces():
    events = numbered([Text(message_id="a", attempt=1, delta=f"{n} ") for n in range(3)])
    [whole] = EVENTS.validate_python(loads(dumps(packed(events))))
    assert (whole.seq, whole.delta) == (3, "0 1 2 ")
