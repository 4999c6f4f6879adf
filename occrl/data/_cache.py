"""Where downloaded and generated data is kept."""

import os
from pathlib import Path

import pooch


def cache_folder() -> Path:
    return Path(os.environ.get("OCCRL_CACHE") or pooch.os_cache("occrl"))
