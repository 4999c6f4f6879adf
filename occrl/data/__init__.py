"""Generated scenes, rendered meshes, and reading images."""

from occrl.data._datasets import DataConfig
from occrl.data._meshes import Rendered, Turntable, render_meshes
from occrl.data._scene_config import SceneConfig
from occrl.data._scenes import LabelledScenes, SceneGenerator, ScenePairs

__all__ = [
    "DataConfig",
    "LabelledScenes",
    "Rendered",
    "SceneConfig",
    "SceneGenerator",
    "ScenePairs",
    "Turntable",
    "render_meshes",
]
