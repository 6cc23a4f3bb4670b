"""A table as LaTeX, to `\\input` in a document."""

import re

from deconfound.report.blocks import Sheet
from deconfound.report.names import printable

MOST_FLOATING = 45  # rows that fit on a page
MOST_LETTERS = 55  # in the columns of numbers, beyond which what is in brackets goes on a second line
ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {mark: "{" + mark + "}" for mark in "[]*`"}  # which a line break would take as its argument, or ! as a ligature
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "\N{MINUS SIGN}": "$-$", "∞": r"$\infty$"}
    | {"≤": r"$\leq$", "≥": r"$\geq$", "\N{GREEK SMALL LETTER MU}": r"$\mu$"}
)


def _escaped(words: str) -> str:
    return re.sub(r"-(?=-)", "-{}", printable(words).translate(ESCAPES))


def _stacked(words: str, side: str, place: str) -> str:
    lines = [_escaped(line) for line in words.split("\n")]
    if len(lines) == 1:
        return lines[0]
    return rf"\begin{{tabular}}[{place}]{{@{{}}{side}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def latex(sheet: Sheet) -> bytes:
    header = " & ".join(_stacked(words, "r" if k else "l", "b") for k, words in enumerate(sheet.header))
    top, body, wide = [r"\toprule", header + r" \\", r"\midrule"], [], sum(sheet.widths[1:]) > MOST_LETTERS
    long = len(sheet.rows) > MOST_FLOATING
    for row in sheet.rows:
        (label, *cells), span = sheet.cells(row), sheet.span(row)
        cells = [_stacked(printable(cell).replace(" (", "\n(", wide), "r", "t") for cell in cells]
        label = r"\raggedright " * long + r"\quad " * (row.style == "sub") + _escaped(label)
        if span > 1 and len(row.cells[0]) < sum(sheet.widths[1:span]):
            label, cells = rf"\multicolumn{{{span}}}{{@{{}}l}}{{{label}}}", cells[span - 1 :]
        body.append(" & ".join([label, *cells]) + r" \\")
    caption = rf"\caption{{{_escaped(sheet.title)}}}\label{{tab:{sheet.name.replace('/', ':')}}}"
    numbers, note = (
        "r" * (len(sheet.header) - 1),
        rf"\par\smallskip\noindent{{\footnotesize {_escaped(sheet.note)}\par}}",
    )
    if long:
        lines = [r"% Needs \usepackage{booktabs,longtable}", r"{\footnotesize\setlength{\tabcolsep}{3pt}"]
        lines += [
            rf"\begin{{longtable}}{{@{{}}p{{{0.25 if wide else 0.36}\linewidth}}{numbers}@{{}}}}",
            caption + r" \\",
        ]
        lines += [
            *top,
            r"\endfirsthead",
            *top,
            r"\endhead",
            r"\bottomrule",
            r"\endfoot",
            *body,
            r"\end{longtable}}",
            note,
        ]
    else:
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}[htbp]",
            caption,
            r"\smallskip\small\setlength{\tabcolsep}{4pt}",
        ]
        lines += [r"\centerline{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{@{{}}l{numbers}@{{}}}}", *top, *body, r"\bottomrule", r"\end{tabular}}}"]
        lines += [note, r"\end{table}"]
    return "\n".join([*lines, ""]).encode()
