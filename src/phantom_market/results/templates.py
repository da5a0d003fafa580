"""This module writes HTML pages from the templates beside it, and escapes every value so that it stays plain text."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2

from phantom_market.core.writes import write_bytes


def write_page(path: Path, template: str, **values: Any) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    write_bytes(path, pages.get_template(template).render(values).encode(errors="replace"))
