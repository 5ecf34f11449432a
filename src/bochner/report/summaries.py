"""A run of checks for CI: JUnit XML, and Markdown. Users' text stays text in both."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from bochner._text import one_line
from bochner.results.outcomes import ERROR, FAIL, PASS, Outcomes, TableOutcome

MARKDOWN_START = "### Bochner: "
_MOST_DETAILS = 5  # for each table, since a comment on a pull request is limited in length
# A word or a number that no Markdown takes for markup, a link, a mention or an emoji.
_PLAIN = re.compile(
    r"[('+−-]{0,2}([^\W_]+(['/-][^\W\d_]+)*(\(s)?|\d[\d.,:-]*|`\w+`)?%?'?\)?[.,;:?]?"
)


def junit(run: Outcomes) -> bytes:
    """Return a suite with a case for each table."""
    statuses = [each.status for each in run.tables]
    counts = {
        "tests": len(statuses),
        "failures": statuses.count(FAIL),
        "errors": statuses.count(ERROR),
    }
    totals = {name: str(n) for name, n in counts.items()}
    suite = SubElement(root := Element("testsuites", totals), "testsuite", totals, name="bochner")
    for table in run.tables:
        case = SubElement(suite, "testcase", classname="bochner.check", name=_for_xml(table.name))
        if table.status != PASS:
            tag = "failure" if table.status == FAIL else "error"
            own = SubElement(case, tag, message=_for_xml(table.reason))
            own.text = "\n".join(map(_for_xml, [table.reason, *_details(table)]))
        remarks = [table.reason, table.reference, *table.notes]
        SubElement(case, "system-out").text = "\n".join(map(_for_xml, filter(None, remarks)))
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"


def markdown(run: Outcomes) -> bytes:
    lines = [MARKDOWN_START + run.headline, ""]
    for table in run.worst_first:
        lines.append(f"- **{table.status}** {_as_code(table.name)}: {_inert(table.reason)}")
        lines += [f"  - {_inert(text)}" for text in _details(table)[:_MOST_DETAILS]]
    return "\n".join([*lines, ""]).encode(errors="backslashreplace")


def _details(table: TableOutcome) -> list[str]:
    """Return what else did not pass, beyond the table's reason."""
    found = []
    for each in reversed([own for own in table.outcomes if own.status != PASS]):
        others = [*each.checks, *(finding["description"] for finding in each.findings)]
        texts = [each.reason, *(text for text in others if text not in each.reason)]
        found += [f"{each.name}: " * bool(each.name) + text for text in texts]
    found = [text for text in found if text not in table.reason]
    return found + [table.reference] * bool(table.status != PASS and table.reference)


def _for_xml(text: str) -> str:
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", one_line(text))


def _inert(text: str) -> str:
    """Escapes would not stop a forge from making links and mentions, but code spans do.

    >>> _inert("'air_time' is 2.5% of [this](www.x.org), @all.")
    "`'air_time'` is 2.5% of `[this](www.x.org),` `@all.`"
    """
    words = one_line(text).split()
    return " ".join(word if _PLAIN.fullmatch(word) else _as_code(word) for word in words)


def _as_code(text: str) -> str:
    text = one_line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"
