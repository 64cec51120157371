"""Building HTML as an element tree, so that every string is escaped as text."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, tostring

Content = Element | str | None | Iterable["Content"]


def tag(kind: str, /, *content: Content, **attributes: object) -> Element:
    """`tag("p.note", "Hello", aria_hidden="true")` is `<p class="note" aria-hidden="true">`."""
    name, *classes = kind.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        if value is not None:
            element.set(key.replace("_", "-"), str(value))
    _append(element, content)
    return element


def to_html(element: Element) -> bytes:
    html: bytes = tostring(element, "utf-8", method="html")
    return html


def _append(parent: Element, content: Content) -> None:
    if isinstance(content, Element):
        parent.append(content)
    elif isinstance(content, str) and len(parent):
        parent[-1].tail = (parent[-1].tail or "") + content
    elif isinstance(content, str):
        parent.text = (parent.text or "") + content
    elif content is not None:
        for part in content:
            _append(parent, part)
