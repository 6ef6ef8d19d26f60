"""Writes all that an HTML element shows as Markdown."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote, urljoin

from lxml.html import HtmlElement, fragment_fromstring
from lxml.html.defs import block_tags

from . import formulas, tables

UNSEEN = {"script", "style", "title", "datalist", "rp", "noembed"}
BLOCKS = block_tags - {"del", "ins", "noscript", "option"} | {
    *("html", "body", "article", "section", "main", "nav", "aside", "header", "footer", "hgroup", "search"),
    *("figure", "figcaption", "details", "summary", "dialog", "textarea", "iframe", "frame"),
}

_MARKS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("b", "strong"), "**{}**".format),
    **dict.fromkeys(("i", "em"), "*{}*".format),
    **dict.fromkeys(("s", "del", "strike"), "~~{}~~".format),
    **dict.fromkeys(("code", "kbd", "samp", "tt"), "`{}`".format),
    "q": "“{}”".format,
    "rt": "({})".format,
    "sup": lambda text: _shifted("^", text),
    "sub": lambda text: _shifted("_", text),
}
_EMBEDDED = {
    "iframe": "Frame",
    "frame": "Frame",
    "object": "Object",
    "embed": "Object",
    "video": "Video",
    "audio": "Audio",
}
_SECOND_FORMULAS = ("katex-html", "mwe-math-fallback")
"""The classes with which KaTeX and MediaWiki draw a formula that they also give as MathML."""
_ICON_PIXELS = 50
_MAX_INDENT = 20
_ENDS_ADDRESS = re.compile(r'[\s<>"`]')
_BALANCED = re.compile(r"(?:[^()\[\]]++|\([^()\[\]]*+\)|\[[\w:.]*+\])*+")


def absolute(base: str, reference: str) -> str:
    """The whole address, spelt so that it can stand in a text. Empty if it leads nowhere."""
    try:
        url = urljoin(base, reference.strip())
    except ValueError:
        return ""
    if url.lower().startswith(("javascript:", "data:", "about:", "blob:")):
        return ""
    url = _ENDS_ADDRESS.sub(lambda match: quote(match[0]), url)
    return url if _BALANCED.fullmatch(url) else re.sub(r"[()\[\]]", lambda match: quote(match[0]), url)


@dataclass
class _Span:
    """An inline element that is being written, and where its text starts among the line's words."""

    tag: str
    mark: Callable[[str], str]
    start: int


class Writer:
    """`base` is the address that links are relative to."""

    def __init__(self, base: str) -> None:
        self.notes: dict[str, None] = {}
        """What the text can only point to, each once."""
        self._base = base
        self._lines: list[str] = []
        self._words: list[str] = []
        self._prefixes: list[list[str]] = []
        """For each enclosing item or quotation, what starts its next line and what starts the later ones."""
        self._spans: list[_Span] = []
        self._last_picture = ""

    def text_of(self, element: HtmlElement) -> str:
        if not len(element):
            return " ".join((element.text or "").split())
        outer = self._lines, self._words, self._prefixes, self._spans
        self._lines, self._words, self._prefixes, self._spans = [], [], [], []
        self._contents(element)
        self._end_line()
        text = "\n".join(self._lines).strip("\n")
        self._lines, self._words, self._prefixes, self._spans = outer
        return text

    def _contents(self, element: HtmlElement) -> None:
        self._words.append(element.text or "")
        numbers = _numbers(element) if element.tag == "ol" else {}
        for child in element:
            if child.tag in BLOCKS:
                self._end_line()
                self._block(child, numbers.get(child))
                self._end_line()
            else:
                self._inline(child)
            self._words.append(child.tail or "")

    def _block(self, element: HtmlElement, number: int | None) -> None:
        match element.tag:
            case "h1" | "h2" | "h3" | "h4" | "h5" | "h6":
                self._indented(element, "#" * int(element.tag[1]) + " ", "")
            case "li":
                mark = "- " if number is None else f"{number}. "
                self._indented(element, mark, " " * len(mark))
            case "dd":
                self._indented(element, ": ", "  ")
            case "blockquote":
                self._indented(element, "> ", "> ")
                self._leave_gap()
            case "pre" | "textarea":
                self._code(element)
            case "table" if tables.holds_data(element):
                self._add(*tables.lines(element, self.text_of))
                self._leave_gap()
            case "iframe" | "frame":
                self._embedded(element)
            case "p":
                self._leave_gap()
                self._contents(element)
                self._leave_gap()
            case _:
                self._contents(element)

    def _inline(self, element: HtmlElement) -> None:
        match element.tag:
            case "script" if element.get("type", "").startswith("math/tex"):
                self._words.append(f"${element.text or ''}$")
            case "template" if element.get("shadowrootmode") is None:
                pass
            case tag if tag in UNSEEN or element.get("class", "").startswith(_SECOND_FORMULAS):
                pass
            case "br":
                self._end_line()
            case "a":
                self._link(element)
            case "img":
                self._picture(element)
            case "area":
                self._words.append(f" [{element.get('alt', '')}]({self._target(element.get('href'))}) ")
            case "svg" | "canvas":
                self._drawing(element)
            case "math" if formulas.is_whole(element):
                self._words.append(f"${formulas.as_tex(element)}$")
            case "option":
                self._marked(element, (" [{}] " if element.get("selected") is None else " [{} (selected)] ").format)
            case "input" | "progress" | "meter":
                self._words.append(f" {_field(element)} ")
                self._contents(element)
            case "time" | "relative-time" if not element.text_content().strip():
                self._words.append(element.get("datetime", ""))
            case "button" | "label":
                self._words.append(" ")
                self._contents(element)
                self._words.append(" ")
            case tag if tag in _EMBEDDED:
                self._embedded(element)
            case tag if tag in _MARKS and not self._is_within(tag, "code"):
                self._marked(element, _MARKS[tag])
            case _:
                self._contents(element)

    def _indented(self, element: HtmlElement, first: str, later: str) -> None:
        self._prefixes.append([first, later])
        self._contents(element)
        self._end_line()
        self._prefixes.pop()

    def _marked(self, element: HtmlElement, mark: Callable[[str], str]) -> None:
        """Markdown's marks end with their line, so `mark` is applied to the element's text on each."""
        self._spans.append(_Span(str(element.tag), mark, len(self._words)))
        self._contents(element)
        self._apply(self._spans.pop())

    def _apply(self, span: _Span) -> None:
        text = "".join(self._words[span.start :])
        if inner := text.strip():
            self._words[span.start :] = [text.replace(inner, span.mark(inner), 1)]
        span.start = 0

    def _is_within(self, *tags: str) -> bool:
        return any(span.tag in tags for span in self._spans)

    def _link(self, element: HtmlElement) -> None:
        """Of a card with several lines, the first is the link."""
        if not (target := self._target(element.get("href"))):
            return self._contents(element)
        unused = [target]
        self._marked(element, lambda text: f"[{text}]({unused.pop()})" if unused else text)
        if unused:
            name = element.get("aria-label") or element.get("title") or ("Picture" if element.xpath(".//img") else "")
            self._words.append(name and f" [{name}]({target}) ")

    def _picture(self, element: HtmlElement) -> None:
        name = element.get("alt", "").strip() or element.get("title", "").strip()
        sources = (element.get("data-src"), element.get("src"), element.get("srcset", "").strip().partition(" ")[0])
        target = next(filter(None, map(self._target, sources)), "")
        sides = (element.get(side, "").removesuffix("px") for side in ("width", "height"))
        if self._is_within("a"):  # Where the link leads matters more than where its thumbnail lies.
            self._words.append(name and f" Picture: {name} ")
        elif any(side.isdecimal() and float(side) < _ICON_PIXELS for side in sides):
            self._words.append(name and f"[Icon: {name}]")
        elif not target:
            self._words.append(f"[Picture: {name}]" if name else "[Picture]")
        elif target != self._last_picture:  # One that loads late has a twin in <noscript>.
            self._last_picture = target
            self._words.append(f"![{name}]({target})")

    def _drawing(self, element: HtmlElement) -> None:
        labels = [" ".join(part.itertext()) for part in element.iter("title", "desc", "text", "foreignobject")]
        if element.tag == "canvas" or element.find(".//text") is not None:
            self.notes["Drawings can be seen with `read` and then get_screenshot."] = None
            self._words.append(f" [Drawing: {'; '.join(labels) or element.text_content()}] ".replace(": ]", "]"))
        elif name := element.get("aria-label") or "".join(labels).strip():
            self._words.append(f"[Icon: {name}]")

    def _embedded(self, element: HtmlElement) -> None:
        if markup := element.get("srcdoc"):
            return self._contents(fragment_fromstring(f"<div>{markup}</div>", create_parent="div"))
        kind, sources = _EMBEDDED[str(element.tag)], element.xpath("@src | @data-src | @data | source/@src")
        name = f"{kind}: {element.get('title') or element.get('name') or ''}".removesuffix(": ")
        target = next(filter(None, map(self._target, sources)), "")
        self._words.append(f" [{name}]({target}) " if target else f" [{name}] ")
        if target and kind in ("Frame", "Object"):
            self.notes["What frames show is not in the text. Fetch their addresses, or try `read`."] = None
        if element.tag == "object":
            self._contents(element)

    def _code(self, element: HtmlElement) -> None:
        if text := _verbatim(element).strip("\n").rstrip():
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            self._add(fence, *text.split("\n"), fence)

    def _target(self, reference: str | None) -> str:
        """Empty for a place in the same page."""
        return absolute(self._base, reference) if reference and not reference.startswith("#") else ""

    def _end_line(self) -> None:
        for span in reversed(self._spans):
            self._apply(span)
        line, self._words = " ".join("".join(self._words).split()), []
        if line:
            self._add(line)

    def _add(self, *lines: str) -> None:
        prefixes = self._prefixes[-_MAX_INDENT:]
        for line in lines:
            self._lines.append("".join(prefix[0] for prefix in prefixes) + line)
            for prefix in prefixes:
                prefix[0] = prefix[1]

    def _leave_gap(self) -> None:
        self._end_line()
        if self._lines and self._lines[-1][:1] not in ("", "#") and not self._prefixes:
            self._lines.append("")


def _shifted(sign: str, text: str) -> str:
    """Run together, ten to the sixth would read as 106."""
    if text.startswith("[") or text in ("st", "nd", "rd", "th", "®", "™"):
        return text
    return f"{sign}{text}" if text.isalnum() else f"{sign}({text})"


def _numbers(ordered_list: HtmlElement) -> dict[HtmlElement, int]:
    items, numbers = ordered_list.findall("li"), {}
    step = 1 if ordered_list.get("reversed") is None else -1
    number = tables.whole_number(ordered_list.get("start"), 1 if step > 0 else len(items))
    for item in items:
        numbers[item] = tables.whole_number(item.get("value"), number)
        number = numbers[item] + step
    return numbers


def _verbatim(element: HtmlElement) -> str:
    """Highlighters end a line with <br>, or give each a block of its own."""
    parts = [element.text or ""]
    for child in element:
        text, tail = "" if child.tag in UNSEEN else _verbatim(child), child.tail or ""
        ends_line = child.tag in BLOCKS and child.tag != "td" and not (text.endswith("\n") or tail.startswith("\n"))
        parts += [text, "\n" if ends_line or child.tag == "br" else "", tail]
    return "".join(parts)


def _field(element: HtmlElement) -> str:
    kind = element.get("type", "").lower()
    if kind in ("checkbox", "radio"):
        return "[ ]" if element.get("checked") is None else "[x]"
    shown = element.get("value") or element.get("placeholder")
    limit = f" of {element.get('max', '1')}" if element.tag != "input" else ""
    return f"[{shown}{limit}]" if shown and kind not in ("hidden", "password") else ""
