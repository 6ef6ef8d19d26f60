"""Writes MathML as TeX. As plain text, a half would read as 12."""

from lxml.html import HtmlElement

_SHAPES = {
    **dict.fromkeys([("msup", 2), ("mover", 2)], "{{{}}}^{{{}}}"),
    **dict.fromkeys([("msub", 2), ("munder", 2)], "{{{}}}_{{{}}}"),
    **dict.fromkeys([("msubsup", 3), ("munderover", 3)], "{{{}}}_{{{}}}^{{{}}}"),
    ("mfrac", 2): r"\frac{{{}}}{{{}}}",
    ("mroot", 2): r"\sqrt[{1}]{{{0}}}",
}
"""By an element's name and the number of its parts."""
_SEPARATORS = {"mtr": " & ", "mtable": r" \\ "}


def is_whole(math: HtmlElement) -> bool:
    """One that was left unclosed has swallowed the text after it."""
    return not any(part.tail and part.tail.strip() for part in math.iterdescendants())


def as_tex(element: HtmlElement) -> str:
    if source := element.get("alttext") or element.xpath("string(semantics/annotation[contains(@encoding, 'tex')])"):
        return str(source).strip()
    tag, text = str(element.tag), (element.text or "").strip()
    parts = [as_tex(child) for child in element if child.tag not in ("annotation", "annotation-xml")]
    shape = _SHAPES.get((tag, len(parts)))
    text += shape.format(*parts) if shape else _SEPARATORS.get(tag, " ").join(parts)
    return rf"\sqrt{{{text}}}" if tag == "msqrt" else text
