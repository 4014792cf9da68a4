"""Making a server's, a model's or a user's words fit to show."""

from __future__ import annotations


def printable(text: object, most: int) -> str:
    """With nothing that a terminal would obey. A long text loses its middle."""
    whole = str(text).strip()
    if len(whole) > most:
        whole = f"{whole[: most // 2]}\n[...]\n{whole[-most // 2 :]}"
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in whole)


def one_line(text: object, most: int) -> str:
    return " ".join(printable(text, most).split())


def escaped(line: str) -> str:
    """A file's name may hold a line break, or a code that a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)


def encodable(text: str) -> str:
    """JSON can spell half a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def times(ratio: float) -> str:
    """A ratio, with two digits even if it is tiny."""
    return format(ratio, ",.2f" if ratio >= 0.1 else ".2g")


def duration(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")
    scale, unit = next(((s, u) for s, u in ((1, "s"), (1e-3, "ms")) if seconds >= s), (1e-6, "us"))
    return f"{seconds / scale:.3g} {unit}" if seconds < 100 else f"{seconds:,.0f} s"
