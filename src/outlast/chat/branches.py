"""Finding, among the branches of a session, the history that a client shows.

A client knows only what it was shown. The message history also has the tool calls and results
behind each reply, and the model must continue to see those.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from outlast.agents.notices import named_run
from outlast.agents.records import HEAD
from outlast.agents.transcript import squeezed
from outlast.core.messages import Message
from outlast.sessions.message_history import StoredMessage

Place = str | None
"""A message's id, `HEAD`, or None for the start of the session."""

_OUR_ID = re.compile(r"msg_[0-9a-f]{24}")


class Tree:
    """A session's stored messages, as a tree of branches.

    Both `locate_` methods return the place where the session continues, and the client's messages
    that the session does not have yet.
    """

    def __init__(self, stored: Sequence[StoredMessage], unfinished: Collection[str] = ()) -> None:
        self._unanswered = {item.message.id for item in stored if item.run_id in unfinished}
        self._latest = stored[-1].message.id if stored else None
        self._by_id: dict[Place, Message] = {item.message.id: item.message for item in stored}
        self._children: defaultdict[Place, list[StoredMessage]] = defaultdict(list)
        for item in stored:
            self._children[item.message.parent_id].append(item)

    def locate_by_text(self, sent: Sequence[Message]) -> tuple[Place, list[Message]]:
        shown = sent[:-1]  # The last is new even if it was sent before: that is a regeneration.
        known, place = self._follow([None], shown)
        if known == 0 and all(message.is_input for message in shown):
            return HEAD, list(sent)
        if known < len(shown):
            # Some clients send only the latest part of a long conversation.
            window = self._follow(list(self._by_id), shown)
            known, place = (
                window if window[0] == len(shown) else self._follow([None], shown, loosely=True)
            )
        if sent[known].is_input:
            place = self._past_unseen_reply(place)[-1]
        return self._or_head(place), list(sent[known:])

    def locate_by_id(self, sent: Sequence[Message], *, again: bool) -> tuple[Place, list[Message]]:
        """Match messages by id. With `again`, a known user message at the end is answered again."""
        count, twin, is_edited = self._recognised(sent)
        # An id in our format that was never stored belongs to a reply that was interrupted.
        rest = [m for m in sent[count:] if m.is_input or not _OUR_ID.fullmatch(m.shown_id)]
        if twin is None:
            is_new = not is_edited and all(message.is_input for message in rest)
            place = self._latest if is_new else None
        elif again and not rest and twin.role == "user":
            has_lost_files = twin.files and not sent[count - 1].files
            copy = twin.model_copy(update={"id": "", "parent_id": None})
            return twin.parent_id, [copy if has_lost_files else sent[count - 1]]
        else:
            place = self._past_unseen_reply(twin.id)[-1]
        # A client puts a result next to its call, so a late result is among the known messages.
        owed = self.owed(place)
        late = {m.tool_call_id: m for m in sent if m.tool_call_id in owed}
        called = {call.id for message in rest for call in message.tool_calls}
        new = [*late.values(), *(m for m in rest if m.role != "tool" or m.tool_call_id in called)]
        return self._or_head(place), new

    def _recognised(self, sent: Sequence[Message]) -> tuple[int, Message | None, bool]:
        """Return the count of known messages, our copy of the last, and whether an edit follows."""
        versions = defaultdict(list)
        for ours in self._by_id.values():
            versions[ours.shown_id].append(ours)
        count, twin = 0, None
        for position, message in enumerate(sent, 1):
            if found := versions[message.shown_id]:
                same = [v for v in found if message.role != "user" or says_the_same(v, message)]
                if not same:
                    return count, twin, True
                count, twin = position, same[-1]
        return count, twin, False

    def _or_head(self, place: Place) -> Place:
        """Use `HEAD` for the latest message, so a queued run follows all that earlier runs add."""
        return HEAD if place == self._latest else place

    def owed(self, place: Place) -> set[str]:
        """Return the ids of the calls to client tools on a branch that have no result."""
        place = self._latest if place == HEAD else place
        calls: set[str] = set()
        answered = set()
        while message := self._by_id.get(place):
            calls |= {call.id for call in message.tool_calls if call.for_client}
            answered.add(message.tool_call_id)
            place = message.parent_id
        return calls - answered

    def _follow(
        self, places: list[Place], shown: Sequence[Message], *, loosely: bool = False
    ) -> tuple[int, Place]:
        """Match messages along all branches.

        Returns how many matched, and the latest match's end.
        """
        for count, message in enumerate(shown):
            deeper = [end for place in places for end in self._matches(place, message)]
            if loosely and not deeper and not message.is_input:
                deeper = [end for place in places for end in self._behind_lost_text(place)]
            if not deeper:
                return count, places[-1] if count else None
            places = list(dict.fromkeys(deeper))
        return len(shown), places[-1]

    def _matches(self, place: Place, message: Message) -> Iterator[Place]:
        if message.is_input:
            for start in self._past_unseen_reply(place):
                children = (child.message for child in self._children[start])
                yield from (child.id for child in children if says_the_same(child, message))
            return
        shown = squeezed(message.content)
        for reply in self._replies(place):
            said = (item.message for item in reply if not item.message.is_internal)
            text = squeezed("".join(m.text for m in said if m.role == "assistant"))
            if named_run(message) == reply[0].run_id or text == shown:
                yield reply[-1].message.id

    def _behind_lost_text(self, place: Place) -> Iterator[Place]:
        """Yield the ends of the replies that a client's unmatched text may belong to.

        A client may show text that was never stored, because the reply was stopped, was restarted
        or is still streaming. The model must still see the tools that ran in that reply.
        """
        replies = list(self._replies(place))
        for reply in replies:
            if place in self._unanswered or any(item.message.role == "tool" for item in reply):
                yield reply[-1].message.id
        if place in self._unanswered and not replies:
            yield place

    def _replies(self, place: Place) -> Iterator[list[StoredMessage]]:
        """Yield each sequence of messages that one run wrote after a place, up to an input."""
        for first in self._children[place]:
            if not first.message.is_input:
                reply = [first]
                for item in reply:
                    reply += [
                        child
                        for child in self._children[item.message.id]
                        if child.run_id == first.run_id and not child.message.is_input
                    ][:1]
                yield reply

    def _past_unseen_reply(self, place: Place) -> list[Place]:
        """Return a place, and the ends of the replies and follow-ups that a client missed there."""
        places = [place, *(reply[-1].message.id for reply in self._replies(place))]
        for start in places:
            for sent in (c.message for c in self._children[start] if c.message.is_structured):
                places += [sent.id, *(reply[-1].message.id for reply in self._replies(sent.id))]
        return places


def says_the_same(stored: Message, shown: Message) -> bool:
    def gist(message: Message) -> object:
        files = [file.sha256 for file in message.files]
        return message.tool_call_id or (squeezed(message.content), message.images, files)

    if stored.files and not shown.files:  # A client that has reloaded knows only their names.
        stored = stored.model_copy(update={"content": stored.text_with_file_names, "files": []})
    return stored.is_input and gist(stored) == gist(shown)
