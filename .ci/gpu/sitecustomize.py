"""Makes every Python of the GPU check import occrl from its build, and from nowhere else.

`PYTHONPATH` would lose to an editable install, and after a failed build to any install.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class _BuildFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, _: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "occrl":
            return None
        folders = path or [os.environ["OCCRL_SITE"]]
        if spec := PathFinder.find_spec(name, folders):
            return spec
        raise ModuleNotFoundError(f"{name} is not in {folders[0]}", name=name)


sys.meta_path.insert(0, _BuildFinder)
# For its metadata, which has the version.
sys.path.insert(0, os.environ["OCCRL_SITE"])
