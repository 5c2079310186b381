"""A judgement as JUnit XML: a suite for each condition, and a case for each metric."""

import re
from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from adb.report.labels import condition_name
from adb.report.terminal import printable
from adb.report.verdicts import by_condition, headline, name_of
from adb.schemas.judgement import Finding, Judgement

# Each status's element, and the attribute that counts it.
_TAGS = {
    "failed": ("failure", "failures"),
    "inconclusive": ("error", "errors"),
    "not measured": ("skipped", "skipped"),
}


def write_junit(judgement: Judgement, path: Path) -> None:
    root = Element("testsuites", _counts(list(judgement.findings)), name="adb check")
    for findings in by_condition(judgement):
        condition = findings[0].condition
        name = _xml(f"{condition_name(condition)} [{condition['condition_id']}]")
        suite = SubElement(root, "testsuite", _counts(findings), name=name)
        properties = SubElement(suite, "properties")
        about = {"model": condition["model"], "run_id": condition["run_id"]} | condition["options"]
        about |= {"max_leak": judgement.max_leak, "verdict": headline(findings[0].verdict)}
        about["started_at"] = findings[0].started_at
        for key, value in about.items():
            SubElement(properties, "property", name=key, value=_xml(str(value)))
        for finding in findings:
            case = SubElement(suite, "testcase", classname=name, name=name_of(finding))
            if finding.status in _TAGS:
                detail = SubElement(case, _TAGS[finding.status][0], message=_xml(finding.reason))
            else:
                detail = SubElement(case, "system-out")
            detail.text = _xml("\n".join([finding.reason, *finding.evidence]))
        SubElement(suite, "system-out").text = _xml("\n".join(findings[0].notes))
    if judgement.not_tested:
        skipped = str(len(judgement.not_tested))
        suite = SubElement(root, "testsuite", name="not tested", tests=skipped, skipped=skipped)
        for each in map(_xml, judgement.not_tested):
            case = SubElement(
                suite, "testcase", classname="not tested", name=each.partition(":")[0]
            )
            SubElement(case, "skipped", message=each)
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _counts(findings: list[Finding]) -> dict[str, str]:
    counts = Counter[str](finding.status for finding in findings)
    by_status = {attribute: str(counts[status]) for status, (_, attribute) in _TAGS.items()}
    return {"tests": str(len(findings)), **by_status}


def _xml(text: str) -> str:
    """XML has no way to write a control character or a noncharacter."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
