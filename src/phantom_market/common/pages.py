"""Writes HTML pages from templates, and escapes every value so that it stays plain text."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2

from phantom_market.common.writes import write_bytes


def write_page(path: Path, template: Path, **values: Any) -> None:
    """The `template` can include the files beside it, and the style sheet `page.css`."""
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    write_bytes(path, pages.get_template(template.name).render(values).encode(errors="replace"))
