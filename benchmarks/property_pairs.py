"""Pairs of the package's own scenes, in which each object changes one of its properties.

python benchmarks/property_pairs.py OUT.npz [TARGETS] [COUNT] [SEED]
"""

import sys

import numpy as np

from occrl.data import SceneConfig, SceneGenerator


def main(out: str, targets: str = "x,y,colour,shape", count: str = "4000", seed: str = "0") -> None:
    scenes = SceneGenerator(SceneConfig(targets=targets))
    first, second = scenes.labelled_pairs(int(count), np.random.default_rng(int(seed)))
    images = {"before": first.images, "after": second.images, "masks": first.masks}
    np.savez(out, **images, offsets=second.latents - first.latents, latents=first.latents)


if __name__ == "__main__":
    main(*sys.argv[1:])
