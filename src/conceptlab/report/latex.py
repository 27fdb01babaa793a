"""Booktabs floats that fit a two-column paper, for pdflatex and with no other package."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from anyascii import anyascii

# In points. The narrowest common two-column styles have 219 and 455.
COLUMN_WIDTH, TEXT_WIDTH = 215, 450
CELL_PADDING, FONT_SIZE = 6, 8
MAX_LABEL_WIDTH, MAX_TEXT_WIDTH, MIN_HEADER_WIDTH = 110, 150, 24
LINE_HEIGHT, CAPTION_LINE_HEIGHT, GROUP_SPACE, MAX_FLOAT_HEIGHT = 9.5, 14, 2, 490
MAX_PENDING_FLOATS = 16  # LaTeX stops when its queue of floats overflows
MAX_ROW_LINES, MAX_CAPTION_WORD_CHARACTERS = 30, 16
_SYMBOLS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    **{"[": "{[}", "]": "{]}", "*": "{*}"},  # after a row's \\, these would be its options
    **{"–": "--", "—": "---", "`": r"\textasciigrave{}", "\N{MINUS SIGN}": "$-$", "ß": r"\ss{}"},
}
_EM_WIDTHS = {
    **dict.fromkeys("il.,:;'![] ", 0.34),
    **dict.fromkeys("fjrst-()I", 0.43),
    **dict.fromkeys("0123456789aceogz_", 0.535),
    **dict.fromkeys("mw%@&+=<>#\N{MINUS SIGN}", 0.89),
    **dict.fromkeys("MW—", 1.1),
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030a\u030c\u0327", "`'^~=\"rvc", strict=True)
)


class Grid(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_numeric: Sequence[bool]
    label_count: int
    bold_cells: Collection[tuple[int, int]]
    group_starts: Collection[int]
    """The rows that begin a group."""


def render_floats(name: str, caption: str, grid: Grid) -> str:
    """Return `grid` as floats. Columns that do not fit, and further rows, continue in the next."""
    grid = grid._replace(
        headers=[*map(_transliterate, grid.headers)],
        rows=[[*map(_transliterate, row)] for row in grid.rows],
    )
    widths, lines = _choose_widths(grid), [r"% Needs \usepackage{booktabs}"]
    grid = _wrap_cells(grid, widths)
    parts = [
        (columns, rows)
        for columns in _split_columns(grid, widths)
        for rows in _split_rows(grid, columns, widths, caption)
    ]
    for index, (columns, rows) in enumerate(parts):
        if index and index % MAX_PENDING_FLOATS == 0:
            lines.append(r"\clearpage")
        text, label = ("(continued)", "") if index else (caption, name)
        lines.append(_render_float(grid, widths, columns, rows, text, label))
    return "\n".join(lines)


def escape_latex(text: str) -> str:
    """Escape `text`, whose characters `_transliterate` has passed."""
    parts = []
    for character in text:
        letter, *marks = list(unicodedata.normalize("NFD", character))
        parts.append(
            rf"\{_ACCENTS[marks[0]]}{{{letter}}}" if marks else _SYMBOLS.get(letter, letter)
        )
    return "".join(parts)


def _transliterate(text: str) -> str:
    """Return one line of the characters that pdflatex's default fonts have."""

    def convert(character: str) -> str:
        letter, *marks = list(unicodedata.normalize("NFD", character))
        is_accented = (
            letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS
        )
        if " " <= character <= "~" or character in _SYMBOLS or is_accented:
            return character
        spelling = anyascii(character) if character != "\ufffd" else ""
        return spelling if spelling.isprintable() and spelling else f"<U+{ord(character):04X}>"

    return "".join(map(convert, unicodedata.normalize("NFC", " ".join(text.splitlines()))))


def _measure(text: str) -> float:
    """Return an upper bound on the width of `text` in Computer Modern or Times."""
    return FONT_SIZE * sum(_EM_WIDTHS.get(c, 0.84 if c.isupper() else 0.6) for c in text)


def _choose_widths(grid: Grid) -> list[float]:
    widths = []
    for index, (header, is_numeric) in enumerate(zip(grid.headers, grid.is_numeric, strict=True)):
        limit = MAX_LABEL_WIDTH if index < grid.label_count else MAX_TEXT_WIDTH
        cells = max((_measure(row[index]) for row in grid.rows), default=0) * (
            1.13 if is_numeric else 1
        )
        longest_word = max(map(_measure, _split_words(header)), default=0)
        widths.append(
            math.ceil(min(limit, max(cells, longest_word, MIN_HEADER_WIDTH * (" " in header))))
        )
    # Text columns wrap before any column moves to another float.
    labels = range(grid.label_count)
    texts = [index for index, is_numeric in enumerate(grid.is_numeric) if not is_numeric]
    for columns, shrinkable, budget, floor in (
        (labels, labels, TEXT_WIDTH - MAX_TEXT_WIDTH - CELL_PADDING, 20),
        (range(len(widths)), texts, TEXT_WIDTH, 75),
    ):
        while _sum_widths(widths, columns) > budget and shrinkable:
            widest = max(shrinkable, key=widths.__getitem__)
            if widths[widest] <= floor:
                break
            widths[widest] -= 1
    return [*map(float, widths)]


def _sum_widths(widths: Sequence[float], columns: Collection[int]) -> float:
    return sum(widths[index] + CELL_PADDING for index in columns)


def _split_columns(grid: Grid, widths: Sequence[float]) -> Iterator[list[int]]:
    columns = [*range(grid.label_count)]
    for index in range(grid.label_count, len(widths)):
        if columns[grid.label_count :] and _sum_widths(widths, [*columns, index]) > TEXT_WIDTH:
            yield columns
            columns = [*range(grid.label_count)]
        columns.append(index)
    yield columns


def _split_rows(
    grid: Grid, columns: Sequence[int], widths: Sequence[float], caption: str
) -> Iterator[range]:
    def measure_height(row: Sequence[str]) -> float:
        return LINE_HEIGHT * max(row[column].count("\n") + 1 for column in columns)

    width = COLUMN_WIDTH if _sum_widths(widths, columns) <= COLUMN_WIDTH else TEXT_WIDTH
    caption_lines = math.ceil(1.2 * _measure(caption) / width)  # its font is larger
    start, height = 0, CAPTION_LINE_HEIGHT * caption_lines
    for index, row in enumerate(grid.rows):
        row_height = measure_height(row) + GROUP_SPACE * (index in grid.group_starts)
        if index > start and height + row_height + measure_height(grid.headers) > MAX_FLOAT_HEIGHT:
            yield range(start, index)
            start, height = index, CAPTION_LINE_HEIGHT
        height += round(row_height + 0.5)
    yield range(start, len(grid.rows))


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^ _/]*[ _/]+|[^ _/]+", text)


def _wrap_cells(grid: Grid, widths: Sequence[float]) -> Grid:
    """Insert line breaks. A row of over `MAX_ROW_LINES` lines continues in further rows."""
    rows: list[list[str]] = []
    new_indices = []
    for row in grid.rows:
        new_indices.append(len(rows))
        cells = [*map(_wrap, row, widths, strict=True)]
        for start in range(0, max(map(len, cells)), MAX_ROW_LINES):
            rows.append(["\n".join(lines[start : start + MAX_ROW_LINES]) for lines in cells])
    return grid._replace(
        headers=[*map("\n".join, map(_wrap, grid.headers, widths, strict=True))],
        rows=rows,
        bold_cells={(new_indices[row], column) for row, column in grid.bold_cells},
        group_starts={new_indices[row] for row in grid.group_starts},
    )


def _wrap(text: str, width: float) -> list[str]:
    lines = [""]
    for word in _split_words(text):
        for piece in [word] if _measure(word.rstrip()) <= width else word:
            if lines[-1] and _measure((lines[-1] + piece).rstrip()) > width:
                lines.append("")
            lines[-1] += piece
    return [line.strip() for line in lines]


def _render_cell(text: str, alignment: str, anchor: str) -> str:
    lines = [*map(escape_latex, text.split("\n"))]
    stacked = (
        rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{r'\\'.join(lines)}\end{{tabular}}"
    )
    return stacked if lines[1:] else lines[0]


def _render_caption_word(word: str) -> str:
    """Let a long name or path break, since TeX hyphenates only words."""
    size = MAX_CAPTION_WORD_CHARACTERS if len(word) <= MAX_CAPTION_WORD_CHARACTERS else 6
    return r"\allowbreak{}".join(map(escape_latex, textwrap.wrap(word, size)))


def _render_float(
    grid: Grid,
    widths: Sequence[float],
    columns: Sequence[int],
    rows: range,
    caption: str,
    label: str,
) -> str:
    alignment = {column: "r" if grid.is_numeric[column] else "l" for column in columns}
    header = (_render_cell(grid.headers[c], alignment[c], "b") for c in columns)
    lines = [r"\toprule", " & ".join(header) + r" \\", r"\midrule"]
    for row in rows:
        if row in grid.group_starts and row != rows[0]:
            lines.append(rf"\addlinespace[{GROUP_SPACE}pt]")
        cells = {c: _render_cell(grid.rows[row][c], alignment[c], "t") for c in columns}
        marked = (
            rf"\textbf{{{v}}}" if (row, c) in grid.bold_cells else v for c, v in cells.items()
        )
        lines.append(" & ".join(marked) + r" \\")
    environment = "table" if _sum_widths(widths, columns) <= COLUMN_WIDTH else "table*"
    text = " ".join(map(_render_caption_word, _transliterate(caption).split()))
    return "\n".join(
        [
            rf"\begin{{{environment}}}[tp]",
            rf"\centering\emergencystretch=8em\setlength{{\tabcolsep}}{{{CELL_PADDING // 2}pt}}",
            *([] if label else [r"\addtocounter{table}{-1}"]),
            rf"{{\fontsize{{{FONT_SIZE}}}{{{LINE_HEIGHT}}}\selectfont",
            rf"\begin{{tabular}}{{{''.join(alignment.values())}}}",
            *lines,
            r"\bottomrule",
            r"\end{tabular}\par}",
            rf"\caption{{{text}}}" + (rf"\label{{tab:{label}}}" if label else ""),
            f"\\end{{{environment}}}\n",
        ]
    )
