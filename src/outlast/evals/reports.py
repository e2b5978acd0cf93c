"""An eval's results as text and as JUnit XML, for the command and for pytest."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from outlast.evals.comparing import Comparison
from outlast.evals.results import Eval, Result

MAX_ANSWER = 300
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def title_of(about: Eval) -> str:
    return f"{about.name or f'A backtest of {about.agent}'}, {about.variant}"


def lines_of(about: Eval, results: Sequence[Result]) -> Iterator[str]:
    """A case that has passed with nothing to say takes no line."""
    by_case: dict[str, list[Result]] = {}
    for result in results:
        by_case.setdefault(result.name, []).append(result)
    for name, trials in by_case.items():
        if findings := Counter(line for each in trials for line in account_of(each)):
            passed = sum(each.outcome == "passed" for each in trials)
            tally = f"{passed} of {len(trials)} passed" if trials[1:] else trials[0].outcome
            yield f"{name}: {tally}"
            yield from (f"  {line}{f' ({n} times)' * (n > 1)}" for line, n in findings.items())
    yield f"{title_of(about)}: {about.summary}"
    if about.max_cost and about.status == "completed" and any(not r.outcome for r in results):
        yield f"It stopped at its limit of ${about.max_cost:g}."


def account_of(result: Result) -> list[str]:
    if result.details is None:
        return []
    answer = " ".join(str(result.details.output).split())
    is_shown = result.outcome == "failed" and result.details.output is not None
    return [*result.details.findings, *[f"Its answer: {answer[:MAX_ANSWER]}"] * is_shown]


def changes_in(comparison: Comparison) -> Iterator[str]:
    for case in (each for each in comparison.cases if each.before.rate != each.after.rate):
        before, after = (f"{side.passed} of {side.trials}" for side in (case.before, case.after))
        yield f"{case.name}: {before}, and then {after}{', within the noise' * case.is_noise}"
    yield comparison.verdict


def junit(evals: Sequence[tuple[Eval, Sequence[Result]]]) -> bytes:
    suites = ElementTree.Element("testsuites")
    for about, results in evals:
        counts = {"tests": about.trials, "failures": about.failed}
        counts["errors"] = about.trials - about.passed - about.failed
        title, figures = _as_xml(title_of(about)), {k: str(v) for k, v in counts.items()}
        suite, seen = (
            ElementTree.SubElement(suites, "testsuite", figures, name=title),
            Counter[str](),
        )
        for result in results:
            seen[result.name] += 1
            name = _as_xml(result.name) + f" [{seen[result.name]}]" * (about.repeat > 1)
            case = ElementTree.SubElement(suite, "testcase", name=name, classname=title)
            if result.outcome != "passed":
                lines = [*map(_as_xml, account_of(result))] or ["It was not tried."]
                tag = "failure" if result.outcome == "failed" else "error"
                ElementTree.SubElement(case, tag, message=lines[0]).text = "\n".join(lines)
    written: bytes = ElementTree.tostring(suites, "utf-8", xml_declaration=True)
    return written


def _as_xml(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)
