"""The ways in which people save text and tables, and in which files get damaged."""

import csv
import io

from hypothesis import settings
from hypothesis import strategies as st

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def seeded(examples):
    return settings(derandomize=True, deadline=None, database=None, max_examples=examples)


@st.composite
def saved_text(draw, text):
    """By Notepad, PowerShell, a Mac, or a script that doubled its carriage returns."""
    line_end = draw(st.sampled_from(["\n", "\r\n", "\r", "\r\r\n", "  \r\n"]))
    ending = draw(st.sampled_from(["", "\n", "\n\n \n"]))
    text = (text.rstrip("\n") + ending).replace("\n", line_end)
    return text.encode(draw(st.sampled_from(ENCODINGS)))


@st.composite
def saved_table(draw, header, rows):
    """By a spreadsheet in any locale, with what people add around a table."""
    delimiter, decimal_mark = draw(st.sampled_from([",.", ",,", ";,", ";.", "\t.", "\t,"]))
    spell = draw(st.sampled_from([str.lower, str.upper, str.title, " {} ".format]))
    lines = [[*map(spell, header), "Note"]] + [
        [repr(c).replace(".", decimal_mark) if isinstance(c, float) else c for c in row]
        + [draw(st.sampled_from(["", 'the 5" one; chipped, 3 µm']))]
        for row in rows
    ]
    order = draw(st.permutations(range(len(header) + 1)))
    spare = [""] * draw(st.integers(0, 2))
    lines = [[line[place] for place in order] + spare for line in lines]
    for filler in draw(st.lists(st.sampled_from([[], [""] * 3, ["# remounted"]]), max_size=2)):
        lines.insert(draw(st.integers(0, len(lines))), filler)
    text = io.StringIO()
    text.write(draw(st.sampled_from(["", f"sep={delimiter}\n", "#TYPE Object\n", 'A 2" plate\n'])))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(lines)
    return draw(saved_text(text.getvalue()))


@st.composite
def damaged(draw, content, within_bytes=None):
    """Arbitrary bytes; or `content` with a few pieces replaced, and perhaps cut short."""
    if draw(st.integers(0, 9)) == 9:
        return draw(st.binary(max_size=200))
    pieces = st.binary(max_size=3) | st.text('"\\,;\t\n=[]#./-0e ', max_size=3).map(str.encode)
    for piece in draw(st.lists(pieces, min_size=1, max_size=3)):
        start = draw(st.integers(0, min(within_bytes or len(content), len(content))))
        content = content[:start] + piece + content[start + len(piece) :]
    return content[: draw(st.none() | st.integers(0, len(content)))]
