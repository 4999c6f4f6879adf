"""The experiments that `occrl reproduce` knows."""

from occrl.experiments import _object_figures, _object_tables, _object_variants
from occrl.experiments._experiment import Experiment
from occrl.experiments._factor_experiments import FACTOR_EXPERIMENTS

EXPERIMENTS: dict[str, Experiment] = {
    "table1": _object_tables.TABLE_1,
    "table2": _object_tables.TABLE_2,
    "figure1": _object_figures.FIGURE_1,
    "offsets": _object_figures.OFFSETS,
    "matchers": _object_variants.MATCHERS,
    "sparse": _object_variants.SPARSE,
    "scenes": _object_variants.SCENES,
    **FACTOR_EXPERIMENTS,
}
