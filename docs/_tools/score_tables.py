"""Tables of the scores that the experiments and the scripts in `benchmarks` saved."""

import re
from collections.abc import Iterable
from typing import Any

from records import RESULTS, record, seeds

from occrl.experiments._catalogue import EXPERIMENTS
from occrl.experiments._experiment import markdown_table
from occrl.experiments._factor_runs import table_of

_Columns = dict[str, tuple[str, str]]
"""Each heading's key in a record, and its format."""

_TIME = {"CPU s": ("cpu_seconds", ",.0f")}
_PAIRS = {
    "own-data": "apart overlapping textured",
    "objectness": "clutter shaken shaken-few shaken-few-dinov2 fixed varied crowd sparse rare "
    "flicker jitter pan handheld shapes",
}


def span(values: Iterable[float], form: str) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(x, form) for x in ordered[:1] + ordered[-1:]))


def experiments(paper: str) -> str:
    """What each of a paper's experiments costs, with a link to its record."""
    rows = []
    for name, experiment in EXPERIMENTS.items():
        if (RESULTS / f"{paper}/{name}.json").exists():
            runs = record(f"{paper}/{name}")["runs"].values()
            minutes = round(sum(run["cpu_seconds"] for run in runs) / 60)
            link = f"[`{name}`](../results/{paper}/{name}.json)"
            rows.append([link, experiment.title, len(runs), minutes])
    return markdown_table(["Name and record", "What it shows", "Runs", "CPU minutes"], rows)


def objects(experiment: str) -> str:
    """The first table of the page that `occrl reproduce` wrote."""
    page = (RESULTS / f"objects/{experiment}.md").read_text("utf-8")
    return re.findall(r"(?m)(?:^\|.*\n)+", page)[0].rstrip()


def factors(experiment: str, part: str) -> str:
    rows = record(f"factors/{experiment}")["results"][part]
    return table_of(
        {
            key: f"{x:.3f}" if isinstance(x, float) else x
            for key, x in row.items()
            if key != "Wall s"
        }
        for row in rows
    )


def pair_runs() -> dict[str, list[Any]]:
    return {
        name: list(seeds(f"{folder}/{name}").values())
        for folder, names in _PAIRS.items()
        for name in names.split()
    }


def pairs() -> str:
    columns = {
        "MCC": ("mcc", ".3f"),
        "Mask IoU": ("mask_iou", ".2f"),
        "Right count": ("count_accuracy", ".0%"),
        "Offsets covered": ("offset_coverage", ".0%"),
        "Latents covered": ("latent_coverage", ".0%"),
    } | _TIME
    rows = []
    for name, runs in pair_runs().items():
        slopes = (each["slope"] for run in runs for each in run["properties"].values())
        cells = (span((x[key] for x in runs if key in x), form) for key, form in columns.values())
        rows.append([f"`{name}`", len(runs), span(slopes, ".2f"), *cells])
    return markdown_table(["Scenes", "Seeds", "Slopes", *columns], rows)


def _each_run(folder: str, names: str, columns: _Columns) -> str:
    rows = (
        [
            f"`{name}`",
            seed,
            *(format(run[key], form) for key, form in (columns | _TIME).values()),
            _yes(run["warnings"]) if "warnings" in run else "",
        ]
        for name in names.split()
        for seed, run in seeds(f"{folder}/{name}").items()
    )
    table = [["Data", "Seed", *columns, *_TIME, "Warned"], *rows]
    header, *body = table if table[1][-1] else (row[:-1] for row in table)
    return markdown_table(header, body)


def _yes(value: object) -> str:
    return "Yes" if value else "No"


def spoiled() -> str:
    runs = record("objectness/spoiled").items()
    rows = ([name.capitalize(), _yes(run["failed"]), _yes(run["warnings"])] for name, run in runs)
    return markdown_table(["What is spoiled", "Failed", "Warned"], rows)


_IDENTITY = {"IDF1": ("idf1", ".3f"), "Switches": ("switches", "d")}


def flies() -> str:
    columns = {"Flies": ("objects", "d"), "Tracks": ("tracks", "d"), **_IDENTITY}
    columns["Within 16 pixels"] = "within_tolerance", ".1%"
    columns["Median error"] = "median_error", ".1f"
    columns["Boxes that hold the whole fly"] = "boxes_with_all_parts", ".1%"
    return _each_run("video", "flies13 three_flies centered_pair", columns)


def busy() -> str:
    return _each_run("video", "busy", _IDENTITY)


def clips() -> str:
    columns = {"MCC": ("mcc", ".2f"), "Median error": ("median_error", ".1f")}
    columns["That of a constant"] = "error_of_a_constant", ".1f"
    columns["Mask IoU"] = "mask_iou", ".2f"
    return _each_run("video", "blackswan blackswan-dinov2 car-shadow car-shadow-dinov2", columns)


def groups() -> str:
    columns = {"Error ratio": ("ratio", ".2f"), "Views that agree": ("agreement", ".2f")}
    return _each_run("own-data", "cars chairs", columns)


def fashion() -> str:
    columns = {
        "Transfer accuracy": ("transfer_accuracy", ".1%"),
        "On real images": ("real_accuracy", ".1%"),
        "Shortcut": ("shortcut", ".2f"),
        "Varying correlation": ("varying_correlation", ".2f"),
    }
    return _each_run("own-data", "fashion", columns)


SOURCES = experiments, objects, factors, pairs, spoiled, flies, busy, clips, groups, fashion
