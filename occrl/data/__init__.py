"""Generated scenes, rendered meshes, and the settings for reading data."""

from occrl.data._data_config import DataConfig
from occrl.data._meshes import Rendered, Turntable, render_meshes
from occrl.data._pairs import PairDataConfig
from occrl.data._scene_config import SceneConfig
from occrl.data._scenes import LabelledScenes, SceneGenerator, ScenePairs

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
