"""Lines and tables that print in a terminal and show as HTML in a notebook."""

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple, SupportsFloat

WIDTH = 96
_LONGEST_LABEL = 48


class Note(NamedTuple):
    text: str
    is_warning: bool = False

    def as_text(self) -> str:
        indent = "! " if self.is_warning else ""
        lines = self.text.split("\n")
        return "\n".join(
            textwrap.fill(line, WIDTH, initial_indent=indent, subsequent_indent=indent)
            for line in lines
        )

    def as_html(self) -> str:
        style = "border-left:4px solid #d55e00;padding-left:0.6em;font-weight:bold"
        opening = f'<p style="{style}">' if self.is_warning else "<p>"
        return opening + html.escape(self.text).replace("\n", "<br>") + "</p>"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    left: Sequence[int] = (0,)  # the columns of words; numbers are set to the right

    def as_text(self) -> str:
        rows = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        pads = [str.ljust if j in self.left else str.rjust for j in range(len(widths))]
        lines = [
            "  ".join(pads[j](cell, widths[j]) for j, cell in enumerate(row)).rstrip()
            for row in rows
        ]
        return "\n".join([self.title, *lines] if self.title else lines)

    def as_html(self) -> str:
        def line(tag: str, row: Sequence[str]) -> str:
            sides = ["left" if j in self.left else "right" for j in range(len(row))]
            cells = [
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            ]
            return f"<tr>{''.join(cells)}</tr>"

        title = f"<p><b>{html.escape(self.title)}</b></p>" if self.title else ""
        body = "".join(line("td", row) for row in self.rows)
        head = line("th", self.header)
        return f"{title}<table><thead>{head}</thead><tbody>{body}</tbody></table>"


class Summary(str):
    """Text to read, which a notebook shows as tables."""

    blocks: tuple[Note | Table, ...]

    @classmethod
    def of(cls, blocks: Iterable[Note | Table]) -> Summary:
        blocks = tuple(blocks)
        summary = cls("\n\n".join(block.as_text() for block in blocks))
        summary.blocks = blocks
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        # The classes keep a notebook's MathJax away from dollar signs in labels.
        body = "".join(block.as_html() for block in self.blocks)
        return f'<div class="glmjax tex2jax_ignore mathjax_ignore">{body}</div>'


def label(value: object) -> str:
    """A user's name for something, on one line and without terminal control codes."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
    half = _LONGEST_LABEL // 2
    return text if len(text) <= 2 * _LONGEST_LABEL else f"{text[:half]}...{text[-half:]}"


def number(value: SupportsFloat, digits: int = 4) -> str:
    """`value` to so many significant digits, and NA where there is none."""
    value = float(value) + 0.0
    if math.isnan(value):
        return "NA"
    if 10**digits <= abs(value) + 0.5 < 1e7:
        return f"{value:.0f}"
    return "0" if value == 0 else f"{value:#.{digits}g}".rstrip(".")


def count(value: SupportsFloat) -> str:
    """A count in full, or effective degrees of freedom to one decimal."""
    return f"{float(value):,.1f}".removesuffix(".0")


def p_value(value: SupportsFloat) -> str:
    """As R prints it: nothing below the machine's epsilon is shown."""
    return "<2e-16" if float(value) < 2e-16 else number(value, 3)


def stars(value: SupportsFloat) -> str:
    marks = [(0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")]
    return next((mark for limit, mark in marks if float(value) < limit), "")
