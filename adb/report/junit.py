"""A judgement as JUnit XML: a suite for each condition, and a case for each metric."""

import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from adb.report.failures import accept_entries, failure_lines, gap_lines, limits, remarks
from adb.report.labels import condition_name
from adb.report.terminal import printable
from adb.report.verdicts import by_condition, headline, name_of, verdict_line
from adb.schemas.judgement import Finding, Judgement

_TAGS = {"failed": "failure", "inconclusive": "error", "not measured": "skipped"}


def write_junit(judgement: Judgement, path: Path) -> None:
    root = Element("testsuites", name="adb check")
    closing = [*remarks(judgement), *limits(judgement), verdict_line(judgement)]
    root.extend(_suite(findings, judgement, closing) for findings in by_condition(judgement))
    if not judgement.findings:  # An empty file would be taken for a pass.
        suite = SubElement(root, "testsuite", name="run")
        case = SubElement(suite, "testcase", classname="run", name="run")
        SubElement(case, "error", message=_lines(gap_lines(judgement)))
    if judgement.not_tested:
        suite = SubElement(root, "testsuite", name="not tested")
        for each in map(_xml, judgement.not_tested):
            SubElement(SubElement(suite, "testcase", classname="not tested", name=each), "skipped")
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        element.set("failures", str(len(element.findall(".//failure"))))
        element.set("errors", str(len(element.findall(".//error"))))
    for suite in root:  # The schema has no such count for the root.
        suite.set("skipped", str(len(suite.findall(".//skipped"))))
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _suite(findings: list[Finding], judgement: Judgement, closing: list[str]) -> Element:
    first = findings[0]
    condition = first.condition
    name = _xml(f"{condition_name(condition)} [{condition['condition_id']}]")
    suite = Element("testsuite", name=name)
    properties = SubElement(suite, "properties")
    about = {"model": condition["model"], "run_id": condition["run_id"]} | condition["options"]
    about |= {"max_leak": judgement.max_leak, "verdict": headline(first.verdict)}
    about["started_at"] = first.started_at
    for key, value in about.items():
        SubElement(properties, "property", name=key, value=_xml(str(value)))
    for finding in findings:
        case = SubElement(suite, "testcase", classname=name, name=_xml(name_of(finding)))
        detail = SubElement(case, _TAGS.get(finding.status, "system-out"))
        if finding.status in ("failed", "inconclusive"):
            detail.set("message", _xml(finding.reason))
        detail.text = _lines([finding.reason, *finding.evidence, *_advice(finding, judgement)])
    SubElement(suite, "system-out").text = _lines(dict.fromkeys([*first.notes, *closing]))
    return suite


def _advice(finding: Finding, judgement: Judgement) -> list[str]:
    """Return the failures behind a failed finding, or the entries that would accept gaps."""
    if finding.status == "inconclusive":
        return [accept_entries(judgement)]
    if finding.status != "failed":
        return []
    return [
        line
        for failure in judgement.failures
        if failure.memory == finding.condition["memory"]
        and any(fault.metric == finding.metric for fault in failure.faults)
        for line in failure_lines(failure)
    ]


def _lines(lines: Iterable[str]) -> str:
    return _xml("\n".join(filter(None, lines)))


def _xml(text: str) -> str:
    """XML has no way to write a control character or a noncharacter."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
