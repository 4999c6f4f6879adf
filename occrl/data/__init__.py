"""Generated scenes, rendered meshes, tables of tracks, and the settings for reading data."""

from occrl.data._cache import cache_folder
from occrl.data.groups._config import DataConfig
from occrl.data.groups._datasets import load_splits
from occrl.data.groups._groups import GroupedImages, Splits
from occrl.data.meshes._generated import generated_kind
from occrl.data.meshes._meshes import Rendered, Turntable, render_meshes
from occrl.data.pairs._config import PairDataConfig
from occrl.data.pairs._data import PairData
from occrl.data.pairs._pairs import load_pairs
from occrl.data.pairs._tracked import with_table
from occrl.data.scenes._config import SceneConfig
from occrl.data.scenes._generator import LabelledScenes, SceneGenerator, ScenePairs
from occrl.data.scenes._mechanisms import Mechanisms
from occrl.data.tables import Tracks, read_tracks

__all__ = [
    "DataConfig",
    "LabelledScenes",
    "PairDataConfig",
    "Rendered",
    "SceneConfig",
    "SceneGenerator",
    "ScenePairs",
    "Tracks",
    "Turntable",
    "read_tracks",
    "render_meshes",
]
