"""Builds HTML in which a string is always text, so that nothing needs escaping by hand."""

import html
from dataclasses import dataclass

from torchy.stats.figures import printable

_VOID_ELEMENTS = ("meta", "input")


@dataclass(frozen=True)
class Markup:
    html: str


def tag(name: str, /, *children: Markup | str, **attributes: str) -> Markup:
    """Write `class_` for class, and `data_key` for data-key."""
    opening = name
    for key, value in attributes.items():
        opening += f' {key.rstrip("_").replace("_", "-")}="{_escape(value)}"'
    if name in _VOID_ELEMENTS:
        return Markup(f"<{opening}>")
    content = "".join(
        child.html if isinstance(child, Markup) else _escape(child) for child in children
    )
    return Markup(f"<{opening}>{content}</{name}>")


def _escape(text: str) -> str:
    return html.escape(printable(text))
