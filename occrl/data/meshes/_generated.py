"""Generated cars and chairs, which are rendered once and kept in the cache."""

import dataclasses
from pathlib import Path

import numpy as np
from filelock import FileLock

from occrl.data._cache import cache_folder
from occrl.data.meshes._cars import car_kind, random_car
from occrl.data.meshes._chairs import chair_kind, random_chair
from occrl.data.meshes._meshes import Turntable, has_views, save_views
from occrl.data.meshes._raycast import render_views
from occrl.io import counted, note

# A run finds its data again from the category and the count alone. So these must always give the
# same meshes, and other designs need another category.
MAKERS = {"car": random_car, "chair": random_chair}
_KINDS = {"car": car_kind, "chair": chair_kind}


def generated_kind(category: str, name: str) -> str:
    """Say what a generated mesh is, such as a bus or a stool."""
    return _KINDS[category](np.random.RandomState(int(name)))


def generated_views(category: str, count: int, size: int) -> dict[str, Path]:
    """Return the folders of the first `count` meshes by name, once they hold their views."""
    if category not in MAKERS:
        raise ValueError(
            f"occrl generates only {' and '.join(MAKERS)}, but data.category is '{category}'; "
            "pass views of your own with --data"
        )
    paper = Turntable()
    turntable = dataclasses.replace(paper, size=size, box=round(size * paper.box / paper.size))
    root = cache_folder() / f"views-{size}" / category
    folders = [root / f"{number:05}" for number in range(count)]
    if missing := [each for each in folders if not has_views(each)]:
        note(f"rendering {len(missing):,} {category}s into {root}")
        root.mkdir(parents=True, exist_ok=True)
        # Several processes may start at once. The others wait, and then find the views.
        with FileLock(root.with_suffix(".lock")):
            for folder in counted(missing, "Rendering"):
                if not has_views(folder):
                    surface = MAKERS[category](np.random.RandomState(int(folder.name)))
                    views = render_views(surface, **dataclasses.asdict(turntable), symmetric=True)
                    save_views(views, folder)
    return {each.name: each for each in folders}
