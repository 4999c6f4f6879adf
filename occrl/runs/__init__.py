"""From a configuration to a run folder, and back to a model. `occrl` exports its public part."""

from occrl.runs._encode import encode_files
from occrl.runs._registry import PRESETS, register
from occrl.runs._runs import PathLike, build, evaluate, load, run_training, train
from occrl.runs._settings import resolve
from occrl.runs._transfer import transfer_files

__all__: list[str] = []
