"""Connected regions of pixels, by which a few objects are told from what is spread everywhere."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor


def largest_regions(marked: Tensor, counts: Tensor, widest: float = 1.0) -> Tensor:
    """Keep the `counts` `[B]` largest regions of each bool `[B, S, S]`. Small gaps are bridged.

    Args:
        widest: the largest share of the image's side that such a region may span.
    """
    pixels = marked.numpy()
    grown = pixels.copy()
    grown[:, 1:] |= pixels[:, :-1]
    grown[:, :, 1:] |= grown[:, :, :-1].copy()
    kept = np.zeros_like(pixels)
    for row, count in enumerate(counts.tolist()):
        labels, regions = ndimage.label(grown[row], np.ones((3, 3)))
        areas = np.bincount(labels[pixels[row]], minlength=regions + 1)
        if widest < 1:
            for label, box in enumerate(ndimage.find_objects(labels), 1):
                areas[label] *= max(each.stop - each.start for each in box) <= widest * len(labels)
        chosen = np.zeros(regions + 1, bool)
        chosen[np.argsort(-areas, kind="stable")[:count]] = True
        kept[row] = (chosen & (areas > 0))[labels]
    return marked & torch.from_numpy(kept)
