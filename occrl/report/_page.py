"""The report: one HTML file that needs no network and no other file."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_STYLE = """
body { margin: 0; background: #fff; color: #1f2933; font: 16px/1.55 system-ui, sans-serif; }
main { max-width: 60rem; margin: 0 auto; padding: 2.5rem 1.25rem 4rem; }
h1 { margin: 0; font-size: 1.9rem; overflow-wrap: anywhere; }
h2 { margin: 2.5rem 0 .25rem; padding-top: 1.25rem; border-top: 1px solid #e4e7eb; }
h2 { font-size: 1.2rem; }
p { margin: .25rem 0 1rem; max-width: 48rem; color: #52606d; }
img { max-width: 100%; }
.headlines { display: flex; flex-wrap: wrap; gap: 1rem; margin: 1.5rem 0; }
.headlines div { flex: 1 1 8rem; padding: .9rem 1.1rem; border-radius: 8px; background: #f3f6fa; }
.headlines b { display: block; font-size: 2rem; line-height: 1.25; color: #1d5fbf; }
.headlines small { color: #52606d; }
.warning { max-width: none; padding: .8rem 1.1rem; color: #5c3b00; background: #fff6e0; }
.warning { border-left: 4px solid #e9a100; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .35rem 0 .35rem 2rem; border-bottom: 1px solid #e4e7eb; text-align: right; }
th:first-child, td:first-child { padding-left: 0; text-align: left; }
details { margin-top: 2.5rem; }
summary { cursor: pointer; font-weight: 600; }
pre { padding: 1rem; overflow-x: auto; border-radius: 8px; background: #f3f6fa; }
"""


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
    warnings: Sequence[str]
    sections: Sequence[Section]

    def html(self, title: str, config: str) -> str:
        """Lay out the page, with the run's configuration at its foot."""
        headlines = "".join(
            f"<div>{escape(each.label)}<b>{escape(each.value)}</b>"
            f"<small>{escape(each.note)}</small></div>"
            for each in self.headlines
        )
        return "\n".join(
            [
                '<!doctype html><html lang="en"><head><meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body><main>",
                f"<h1>{escape(title)}</h1><p>{escape(self.summary)}</p>",
                f'<div class="headlines">{headlines}</div>',
                *(f'<p class="warning">{escape(warning)}</p>' for warning in self.warnings),
                *map(_section, self.sections),
                f"<details><summary>Configuration</summary><pre>{escape(config)}</pre></details>",
                "</main></body></html>\n",
            ]
        )


def _section(section: Section) -> str:
    parts = [f'<h2 id="{section.name}">{escape(section.title)}</h2><p>{escape(section.text)}</p>']
    if section.png:
        source = "data:image/png;base64," + base64.b64encode(section.png).decode()
        parts.append(f'<img alt="{escape(section.title)}" src="{source}">')
    if section.table:
        header, *rows = section.table
        parts += ["<table>", _row("th", header), *(_row("td", row) for row in rows), "</table>"]
    return "\n".join(parts)


def _row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
