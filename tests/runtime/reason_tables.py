"""Generates the tables of docs/troubleshooting.md: `python -m tests.runtime.reason_tables`."""

import re
from pathlib import Path

from linesvc.reasons import ReasonCategory, ReasonCode

PAGE_PATH = Path(__file__).parents[2] / "docs" / "troubleshooting.md"
TABLE_PATTERN = re.compile(r"(<!-- reasons: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def format_table(category):
    label_heading = "Alarm" if category == ReasonCategory.ALARM else "Summary"
    rows = [
        f"| {code.number} | `{code}` | {code.label} | {code.cause} | {code.remedy} |"
        for code in ReasonCode
        if code.category == category
    ]
    return "\n".join(
        [f"| Number | Code | {label_heading} | Cause | Remedy |", "|---|---|---|---|---|", *rows]
    )


def insert_tables(page):
    def replace_table(match):
        return f"{match[1]}\n{format_table(ReasonCategory[match[2].upper()])}\n\n{match[3]}"

    return TABLE_PATTERN.sub(replace_table, page)


if __name__ == "__main__":
    PAGE_PATH.write_text(insert_tables(PAGE_PATH.read_text()))
