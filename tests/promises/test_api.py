"""The first promise: a program written against a release keeps working."""

import json

from tests.kit import surface


def test_nothing_that_was_promised_is_broken_and_all_that_the_manual_shows_is_promised():
    promised, present = json.loads(surface.FILE.read_text()), surface.present()
    assert [*surface.breaks(promised, present)] == []
    assert surface.promise(present, promised) == promised, "run `make promise`"


def test_what_counts_as_a_break():
    old = surface.shape("ab", "abc", "a")
    changes = [("abd", "abcd", ""), ("ba", "abc", "a"), ("ab", "ab", "a"), ("ab", "abc", "ac")]
    found = [len([*surface.breaks({"f": old}, {"f": surface.shape(*new)})]) for new in changes]
    assert (found, [*surface.breaks({"f": old}, {})]) == ([0, 1, 1, 1], ["f is gone"])
