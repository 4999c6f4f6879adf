"""What lies behind the objects, estimated from images `[B, 3, H, W]` that are mostly that."""

from torch import Tensor

# The squared distance of a saturated colour from white, for which the defaults were chosen.
_USUAL_CONTRAST = 1.5
_MAX_GAIN = 20.0


def median_colour(images: Tensor) -> Tensor:
    """Return the one colour `[3]` that is taken for the background of all the images."""
    return images.transpose(0, 1).flatten(1).median(dim=1).values


def own_colours(images: Tensor) -> Tensor:
    """Return each image's median colour, `[B, 3, 1, 1]`, from a sample of its pixels."""
    step = max(images.shape[-1] // 16, 1)
    return images[..., ::step, ::step].flatten(2).median(dim=2).values[..., None, None]


def median_picture(images: Tensor) -> Tensor:
    """Return the picture `[3, H, W]` that the images share, apart from a colour of their own."""
    return (images - own_colours(images)).median(dim=0).values + median_colour(images)[
        :, None, None
    ]


def contrast_gain(contrast: Tensor) -> Tensor:
    """Return the factor on pixels that gives objects the usual squared distance from behind."""
    # Weighting each pixel by its own contrast leaves the background out, however much there is.
    typical = contrast.square().sum() / contrast.sum()
    return (_USUAL_CONTRAST / typical).sqrt().nan_to_num(1).clamp(max=_MAX_GAIN)
