"""Generated scenes, rendered meshes, and the settings for reading data."""

from occrl.data.groups._datasets import load_splits
from occrl.data.groups._groups import GroupedImages
from occrl.data.groups._groups import Splits
from occrl.data.pairs._pairs import PairData
from occrl.data.pairs._pairs import load_pairs
from occrl.data.scenes._mechanisms import Mechanisms
from occrl.data.groups._config import DataConfig
from occrl.data.meshes._meshes import Rendered, Turntable, render_meshes
from occrl.data.pairs._pairs import PairDataConfig
from occrl.data.scenes._config import SceneConfig
from occrl.data.scenes._generator import LabelledScenes, SceneGenerator, ScenePairs

__all__ = [
    "DataConfig",
    "LabelledScenes",
    "PairDataConfig",
    "Rendered",
    "SceneConfig",
    "SceneGenerator",
    "ScenePairs",
    "Turntable",
    "render_meshes",
]
