"""Checks that each code block in the manual is a copy of tested code, and that its links lead
somewhere. With --write, it first copies the code in again.

The line before a block names its source: <!-- from PATH --> for a whole file, or
<!-- from PATH#NAME --> for what lies between two comments that say [NAME].
"""

import argparse
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^(?P<head><!-- from (?P<source>\S+) -->\n```\w*\n)(?:(?!.*```).*\n)*```$", re.MULTILINE
)
# What is left of code, in any of Markdown's forms, once the well-formed blocks have been taken out.
STRAY_CODE = re.compile(r"^.*(?:```|~~~|<pre|<!-- from ).*$|(?<=\n\n)(?: {4}|\t).*", re.MULTILINE)


def code_of(source: str) -> str:
    path, _, name = source.partition("#")
    text = (ROOT / path).read_text()
    if not name:
        return text
    parts = re.split(rf"^ *(?://|#) \[{name}\]\n", text, flags=re.MULTILINE)
    if len(parts) != 3:
        sys.exit(f"{path} needs two comments that say [{name}], and has {len(parts) - 1}")
    return textwrap.dedent(parts[1]).strip("\n") + "\n"


def refreshed(block: re.Match[str]) -> str:
    return f"{block['head']}{code_of(block['source'])}```"


def block_problems(text: str) -> Iterator[str]:
    for line in STRAY_CODE.findall(BLOCK.sub("", text)):
        yield f"this is not in a plain fenced block that names its source: {line}"
    for block in BLOCK.finditer(text):
        if block[0] != refreshed(block):
            yield f"a block differs from {block['source']}; run tests/manual/snippets.py --write"


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def link_problems(page: Path) -> Iterator[str]:
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield f"the link to {link} leads nowhere"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    if parser.parse_args().write:
        for page in PAGES:
            page.write_text(BLOCK.sub(refreshed, page.read_text()))
    problems = [
        f"{page.relative_to(ROOT)}: {problem}"
        for page in PAGES
        for problem in (*block_problems(page.read_text()), *link_problems(page))
    ]
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
