"""Tables 1 and 2 of Mansouri et al."""

from occrl.data import SceneConfig

OBJECTS = (2, 3, 4)

# LD for each of `OBJECTS`, then MCC, by whether the objects are identical.
_TABLES = {
    False: {
        "ours": (0.96, 0.90, 0.87, 0.98, 0.94, 0.93),
        "rp": (0.14, 0.07, 0.05, 0.16, 0.15, 0.08),
        "pc": (0.16, 0.18, 0.10, 0.18, 0.30, 0.18),
        "lr": (0.44, 0.24, 0.17, 0.47, 0.31, 0.24),
        "injective": (0.99, 0.97, 0.98, 0.91, 0.95, 0.97),
        "non-injective": (0.25, 0.12, 0.07, 0.39, 0.27, 0.21),
    },
    True: {
        "ours": (0.99, 0.94, 0.92, 0.99, 0.97, 0.96),
        "rp": (0.19, 0.07, 0.06, 0.28, 0.15, 0.12),
        "pc": (0.40, 0.20, 0.13, 0.36, 0.25, 0.17),
        "lr": (0.43, 0.25, 0.16, 0.50, 0.36, 0.23),
        "non-injective": (0.31, 0.15, 0.07, 0.44, 0.32, 0.24),
    },
}


def published(method: str, objects: int, identical: bool) -> dict[str, float]:
    """Return the paper's `ld` and `mcc` for a row of its tables, or nothing if it has none."""
    row = _TABLES[identical].get(method)
    if row is None or objects not in OBJECTS:
        return {}
    column = OBJECTS.index(objects)
    return {"ld": row[column], "mcc": row[len(OBJECTS) + column]}


def published_for(method: str, scene: SceneConfig) -> dict[str, float]:
    """The same for scenes such as the paper's, in which only the position varies."""
    return published(method, scene.objects, scene.identical) if scene.varying == {"x", "y"} else {}
