"""Reads the README and the pages of docs/."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
QUANTISATION = ROOT / "docs/quantisation.md"
FENCED = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)


@dataclass
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    def commands(self):
        return [line for line in self.text.replace("\\\n", "").splitlines() if line.strip()]


def blocks_of(page):
    text = page.read_text()
    return [Block(page, text.count("\n", 0, found.start()) + 1, *found.groups()) for found in FENCED.finditer(text)]


def prose_of(page):
    return FENCED.sub("", page.read_text())


def code_of(page):
    """Each span of code in the prose, and each command of the blocks."""
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose_of(page))]
    return spans + [command for block in blocks_of(page) if block.language == "sh" for command in block.commands()]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
