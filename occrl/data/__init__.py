"""Generated scenes, and reading images."""

from occrl.data._scenes import LabelledScenes, SceneConfig, SceneGenerator, ScenePairs

__all__ = ["LabelledScenes", "SceneConfig", "SceneGenerator", "ScenePairs"]
