import random
from datetime import UTC, datetime

import pytest

from outlast.core.derived import derived
from outlast.core.messages import Message
from outlast.sessions import branch_cache, message_history
from outlast.sessions.branch_cache import BranchCache
from outlast.sessions.message_history import MessageHistory, StoredMessage

pytestmark = pytest.mark.contract

HISTORY = MessageHistory("a", "s")


def chain(count, text=""):
    return [
        Message(role="user", content=text, id=f"m{n}", parent_id=f"m{n - 1}" if n else None)
        for n in range(count)
    ]


def append(tx, messages):
    HISTORY.append(tx, [StoredMessage("run", each) for each in messages], None, datetime.now(UTC))


async def test_it_gives_what_the_database_has_across_branches_and_summaries(runtime):
    def story(tx):
        chance, cache, tip, ids = random.Random(1), BranchCache(runtime.platform), None, []
        for _ in range(150):
            tip = settled = chance.choice(ids) if ids and chance.random() < 0.1 else tip
            for _ in range(chance.choice([0, 1, 2, 5, 5, 5, 120] if len(ids) < 600 else [1, 3])):
                said = [m for m in message_history.latest(tx, tip, 8) if not m.source]
                is_summary = len(said) > 5 and chance.random() < 0.02
                summary = {"source": "summary", "covers": said[2].id} if is_summary else {}
                append(tx, [Message(role="user", id=f"m{len(ids)}", parent_id=tip, **summary)])
                ids.append(tip := f"m{len(ids)}")
            found = cache.since_summary(tx, "s", tip, chance.choice([tip, settled]))
            assert found == message_history.since_summary(tx, tip)

    await runtime.platform.store.write(story)


async def test_a_summary_on_one_branch_shortens_no_other(runtime):
    def story(tx):
        cache, said = BranchCache(runtime.platform), chain(40)
        summary = Message(role="user", id="s", parent_id="m38", source="summary", covers="m10")
        append(tx, [*said, summary])
        assert cache.since_summary(tx, "s", "s", "m38") == [*said[10:39], summary]
        assert cache.since_summary(tx, "s", "m39", "m38") == said

    await runtime.platform.store.write(story)


async def test_only_new_and_unsettled_messages_are_read_again(runtime):
    def story(tx):
        cache = BranchCache(runtime.platform)
        append(tx, chain(32))
        first = cache.since_summary(tx, "s", "m30", "m29")
        message_history.rewrite_for_model(tx, "m30", {"content": "changed"})
        second = cache.since_summary(tx, "s", "m31", "m29")
        assert all(a is b for a, b in zip(first[:30], second[:30], strict=True))
        assert second[30].rewritten == {"content": "changed"}

    await runtime.platform.store.write(story)


async def test_a_session_that_is_made_again_with_the_same_ids_is_read_again(runtime):
    cache, write = BranchCache(runtime.platform), runtime.platform.store.write
    for text in ("erased", "new"):
        await write(HISTORY.erase)
        await write(append, chain(20, text))
        assert await write(cache.since_summary, "s", "m19", "m19") == chain(20, text)


async def test_the_least_recently_used_conversation_leaves_memory(runtime, monkeypatch):
    monkeypatch.setattr(branch_cache, "MAX_BYTES", 200_000)

    def story(tx):
        cache = BranchCache(runtime.platform)
        append(tx, chain(20))
        first = {name: cache.since_summary(tx, name, "m19", "m19")[0] for name in "abc"}
        return [cache.since_summary(tx, name, "m19", "m19")[0] is first[name] for name in "cba"]

    assert await runtime.platform.store.write(story) == [True, True, False]


async def test_an_idle_conversation_leaves_memory(runtime, monkeypatch):
    cache, write = BranchCache(runtime.platform), runtime.platform.store.write
    await write(append, chain(20))
    [first, *_] = await write(cache.since_summary, "s", "m19", "m19")
    for seconds, is_kept in ((900, True), (0, False)):
        monkeypatch.setattr(branch_cache, "KEPT_FOR", seconds)
        await cache.expire()
        assert ((await write(cache.since_summary, "s", "m19", "m19"))[0] is first) == is_kept


def test_what_is_derived_from_a_message_is_no_part_of_its_copies():
    def shout(message):
        return message.content.upper()

    message = Message(role="user", content="a")
    assert derived(message, shout) == "A"
    assert derived(message.model_copy(update={"content": "b"}), shout) == "B"
    assert message == Message(role="user", content="a")
