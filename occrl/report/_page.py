"""The report: one HTML file that needs no network and no other file."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2


@dataclass(frozen=True)
class Headline:
    """A number for the top of the page, with a few words that put it in scale."""

    label: str
    value: str
    note: str


@dataclass(frozen=True)
class Section:
    """A heading, how to read what follows, and a PNG figure or a table headed by its first row."""

    name: str
    title: str
    text: str
    png: bytes = b""
    table: Sequence[Sequence[str]] = ()


@dataclass(frozen=True)
class Report:
    """What a method has to say about a run. All of it is plain text, never markup."""

    summary: str
    headlines: Sequence[Headline]
    sections: Sequence[Section]

    def html(self, title: str, warnings: Sequence[str], config: str) -> str:
        """Lay out the page, with the run's configuration at its foot."""
        page = resources.files(__package__).joinpath("page.html").read_text("utf-8")
        return jinja2.Template(page, autoescape=True, trim_blocks=True).render(
            report=self, title=title, warnings=warnings, config=config, base64=base64.b64encode
        )
