"""The experiments that `occrl reproduce` knows."""

from occrl.experiments import (
    _factor_transfer,
    _factor_views,
    _object_figures,
    _object_tables,
    _object_variants,
    _reduced,
)
from occrl.experiments._experiment import Experiment

EXPERIMENTS: dict[str, Experiment] = {
    "balls-plain": _object_variants.PLAIN,
    "table1": _object_tables.TABLE_1,
    "table2": _object_tables.TABLE_2,
    "figure1": _object_figures.FIGURE_1,
    "offsets": _object_figures.OFFSETS,
    "matchers": _object_variants.MATCHERS,
    "sparse": _object_variants.SPARSE,
    "scenes": _object_variants.SCENES,
    "mnist-plain": _factor_transfer.PLAIN,
    "shortcut": _factor_views.SHORTCUT,
    "normalization": _factor_views.NORMALIZATION,
    "transfer": _factor_transfer.TRANSFER,
    "ambiguity": _factor_views.AMBIGUITY,
    "reduced": _reduced.REDUCED,
}
