"""The manual's pages as data: their code, links and anchors."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.processes import ROOT

_COMMAND = re.compile(r"^(?:\$ )?(?:\w+=\S+ )*(?:python -m )?sdtvm (.*)", re.MULTILINE)


@dataclass(frozen=True)
class Step:
    """A Python block, or one `sdtvm` line of a shell block."""

    line: int
    text: str
    is_command: bool = False
    output: "Output | None" = None

    @property
    def file_name(self):
        """A block that begins with a comment such as `# mine.py` is that file, for later steps to use."""
        named = re.match(r"# (\w+\.py)\n", self.text)
        return named and named[1]

    @property
    def arguments(self):
        return [word for word in shlex.split(self.text, comments=True)[1:] if word != "&"]


@dataclass(frozen=True)
class Output:
    """A block marked `text output`: what the step before it prints. `...` stands for any text."""

    lines: slice
    text: str

    def matches(self, printed):
        return re.fullmatch(".*".join(map(re.escape, self.text.split("..."))), printed, re.DOTALL) is not None


@dataclass
class Page:
    path: Path

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text())

    @cached_property
    def blocks(self):
        return [token for token in self._tokens if token.type in ("fence", "code_block")]

    @cached_property
    def steps(self):
        steps = []
        for block in self.blocks:
            first, end = block.map
            if block.info in ("python", "py"):
                steps.append(Step(first + 2, block.content))
            elif block.info in ("", "sh", "shell", "bash", "console"):
                lines = _COMMAND.findall(block.content.replace("\\\n", " "))
                steps += [Step(first + 1, f"sdtvm {line}", is_command=True) for line in lines]
            elif block.info == "text output":
                last, output = steps.pop(), Output(slice(first + 1, end - 1), block.content)
                steps.append(Step(last.line, last.text, last.is_command, output))
        return steps

    @cached_property
    def links(self):
        """Each relative link's file and anchor."""
        inline = (child for token in self._tokens for child in token.children or ())
        targets = filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline))
        parts = (target.partition("#") for target in targets if not re.match(r"\w+:", target))
        return [((self.path.parent / file).resolve() if file else self.path, at) for file, _, at in parts]

    @cached_property
    def anchors(self):
        """As GitHub makes them: a repeated heading gets a number."""
        anchors = set()
        for opening, heading in zip(self._tokens, self._tokens[1:], strict=False):
            if opening.type == "heading_open":
                words = "".join(child.content for child in heading.children).lower()
                anchor = slug = re.sub(r"[^\w -]", "", words).replace(" ", "-")
                repeats = 0
                while anchor in anchors:
                    anchor = f"{slug}-{(repeats := repeats + 1)}"
                anchors.add(anchor)
        return anchors

    def replace_outputs(self, printed):
        """Write each Output's new text into the page."""
        lines = self.path.read_text().splitlines(keepends=True)
        for output, text in reversed(printed):
            lines[output.lines] = [text]
        self.path.write_text("".join(lines))
        for name in ("_tokens", "blocks", "steps"):  # their line numbers have moved
            del vars(self)[name]

    def __str__(self):
        return self.path.stem


README = Page(ROOT.resolve() / "README.md")
PAGES = [README, *map(Page, sorted((ROOT.resolve() / "docs").rglob("*.md")))]


def page(name):
    return next(page for page in PAGES if str(page) == name)


def data_columns(name):
    """Of one of the benchmark's files in the manual. Its first line is the setting."""
    return (ROOT / "docs" / "results" / f"{name}.tsv").read_text().splitlines()[1].split("\t")
