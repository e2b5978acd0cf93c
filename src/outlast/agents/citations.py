"""Finding which of the passages that a model was given its reply cites."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from outlast.core.documents import Citation

_PAGE = re.compile(r"\b(?:pages?|pp?\.|slide) ?(\d+)", re.IGNORECASE)
_DETAIL = r"(?:, [^\]\n;)]{1,400})?"


def cited_in(
    text: str, offered: Iterable[Citation], numbered: Sequence[Citation] = ()
) -> list[Citation]:
    """A reply cites a document by its id, and a passage by what follows. Later offers win.

    `numbered` has the passages that `[1]` and so on can only mean.
    """
    by_document: dict[str, dict[str, Citation]] = defaultdict(dict)
    for citation in offered:
        by_document[citation.document_id][citation.source] = citation
    found = [
        (mention.start(), citation.model_copy(update={"cited_as": words}))
        for id, passages in by_document.items()
        if id in text
        for mention in _mentions(id, text)
        for words, citation in _meant(text[mention.start() :], mention[0], [*passages.values()])
    ]
    found += [
        (start, citation.model_copy(update={"cited_as": f"[{number}]"}))
        for number, citation in enumerate(numbered, 1)
        if (start := text.find(f"[{number}]")) >= 0
    ]
    in_order = [citation for _, citation in sorted(found, key=lambda pair: pair[0])]
    return [*{citation.source: citation for citation in in_order}.values()]


def _mentions(id: str, text: str) -> Iterator[re.Match[str]]:
    """An id that could be an ordinary word counts only after a bracket."""
    before = r"(?<![\w/.-])" if re.search(r"\w\.\w", id) else r"(?:(?<=[\[(])|(?<=; ))"
    return re.finditer(rf"{before}{re.escape(id)}(?![\w/-]|\.\w){_DETAIL}", text)


def _meant(onward: str, mention: str, passages: Sequence[Citation]) -> list[tuple[str, Citation]]:
    id = passages[0].document_id
    exact = [p for p in passages if re.match(rf"{re.escape(p.source)}(?!\w)", onward)]
    if best := max(exact, key=lambda passage: len(passage.source), default=None):
        return [(best.source, best)]
    if page := _PAGE.search(mention, len(id)):  # A page that it was not given is no citation.
        return [(mention[: page.end()], p) for p in passages if p.page == int(page[1][:9])][:1]
    named = [p for p in passages if p.heading and p.heading.rpartition(" > ")[2] in mention]
    return [(mention, named[0])] if named else [(id, passage) for passage in passages]
