"""A table as LaTeX, to `\\input` in a document."""

import re

from deconfound.report.blocks import Sheet
from deconfound.report.names import printable

MOST_FLOATING = 45  # rows that fit on a page
ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {mark: "{" + mark + "}" for mark in "[]*`"}  # which a line break would take as its argument, or ! as a ligature
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "\N{MINUS SIGN}": "$-$", "∞": r"$\infty$"}
    | {"≤": r"$\leq$", "≥": r"$\geq$", "\N{GREEK SMALL LETTER MU}": r"$\mu$"}
)


def _escaped(words: str) -> str:
    return re.sub(r"-(?=-)", "-{}", printable(words).translate(ESCAPES))


def latex(sheet: Sheet) -> bytes:
    def heading(words: str, side: str) -> str:
        return rf"\shortstack[{side}]{{" + r"\\".join(rf"\strut {_escaped(line)}" for line in words.split("\n")) + "}"

    header = " & ".join(heading(words, "r" if k else "l") for k, words in enumerate(sheet.header))
    top, body = [r"\toprule", header + r" \\", r"\midrule"], []
    for row in sheet.rows:
        label, *cells = map(_escaped, sheet.cells(row))
        body.append(" & ".join([r"\quad " * (row.style == "sub") + label, *cells]) + r" \\")
    caption = rf"\caption{{{_escaped(sheet.title)}}}\label{{tab:{sheet.name.replace('/', ':')}}}"
    numbers, note = (
        "r" * (len(sheet.header) - 1),
        rf"\par\smallskip\noindent{{\footnotesize {_escaped(sheet.note)}\par}}",
    )
    if len(body) > MOST_FLOATING:
        lines = [r"% Needs \usepackage{booktabs,longtable}", r"{\footnotesize\setlength{\tabcolsep}{3pt}"]
        lines += [rf"\begin{{longtable}}{{@{{}}p{{0.3\linewidth}}{numbers}@{{}}}}", caption + r" \\"]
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
        lines = [r"% Needs \usepackage{booktabs,graphicx}", r"\begin{table}[htbp]", caption, r"\smallskip\small"]
        lines += [r"\centerline{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{@{{}}l{numbers}@{{}}}}", *top, *body, r"\bottomrule", r"\end{tabular}}}"]
        lines += [note, r"\end{table}"]
    return "\n".join([*lines, ""]).encode()
