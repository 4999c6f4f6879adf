"""Says in a sentence what a model has failed to learn, and what to try."""

from collections.abc import Mapping
from typing import Any

from occrl.objects._config import OffsetLossConfig
from occrl.objects._evaluation import Observed
from occrl.objects._pairs import OwnPairs, Pairs

GOOD, ENOUGH = 0.9, 0.8
_LEAST_CORRELATION, _SLOPE_TOLERANCE = 0.95, 0.15
# If only objects change, under a tenth of the changed pixels are outside their masks.
_UNEXPLAINED = 0.2
# In a film of objects that move, about a tenth of them are in the masks of both frames.
_INNER = 0.7
_NAMED = 5


def diagnose(
    scores: Mapping[str, Any],
    observed: Observed,
    pairs: Pairs,
    loss: OffsetLossConfig,
    least_r2: float,
    binding: Mapping[str, bool],
) -> list[str]:
    """Return the first problem that the scores show, if any.

    Args:
        least_r2: the offset R² that counts as success.
        binding: advice for slots that have not bound, and whether each piece applies.
    """
    r2, ari = scores["offset_r2"], scores.get("foreground_ari", 1)
    properties = scores["properties"]
    failed = {name: x for name, x in properties.items() if _fails(x, least_r2, loss.sign_only)}
    unfollowed = {name: x for name, x in properties.items() if x.get("offset_r2", 1) < least_r2}
    followed = any(each.get("offset_r2", 0) >= least_r2 for each in properties.values())
    found, steady = scores.get("objects_found", 1), scores.get("steady_count", 1)
    # In a film, objects come and go between the frames of a pair.
    steady = 1 if isinstance(pairs, OwnPairs) and pairs.data.config.tracks else steady
    # One object is one segment however it is masked, so its ARI says nothing.
    several = observed.iou is not None and observed.iou.size > len(observed.offsets)
    if not found:
        problem = "The slots have not found the objects: none of those that changed is found"
        advice = dict.fromkeys(["raise train.steps", *pairs.offset_advice], True)
    elif several and ari < ENOUGH and scores.get("ld", r2) < GOOD:
        problem = f"The slots have not bound to objects (foreground ARI {ari:.2f})"
        advice = {**binding, "lower loss.latent_weight": loss.latent_weight > 0}
    elif (r2 >= least_r2 or not failed) and (found < ENOUGH or steady < 0.5):
        problem = (
            f"The slots have not found the objects: {1 - found:.0%} of those that changed are "
            f"missed, and the count differs within {1 - scores['steady_count']:.0%} of the pairs"
        )
        advice = dict.fromkeys(pairs.offset_advice, True)
    # From signs alone, latents learn no lengths, so there true latents are the only judge.
    elif not followed and (failed or (r2 < 0.5 and not loss.sign_only)):
        problem = (
            "The slots have not found the objects or their properties: the latents do not follow "
            f"the offsets of {_listed(unfollowed or properties)}"
        )
        advice = {
            "check that each slot sees one object": True,
            **dict.fromkeys(pairs.offset_advice, True),
            "set loss.latent_weight above 0": loss.latent_weight == 0,
        }
    elif failed.keys() & unfollowed.keys():
        problem = f"The latents have not learned {_listed(failed)}"
        advice = {
            "check that an image shows that property": True,
            **dict.fromkeys(pairs.offset_advice, True),
        }
    elif failed:
        problem = f"The latents follow the offsets, but not the true values of {_listed(failed)}"
        advice = dict.fromkeys(pairs.latent_advice, True)
    else:
        return []
    advice |= {
        "set loss.slot_cue above 0": loss.slot_cue == 0,
        "set loss.total_offset above 0": loss.total_offset == 0,
        "raise train.steps": True,
    }
    return [f"{problem}. Try this: {', or '.join(filter(advice.get, advice))}."]


def diagnose_outlines(scores: Mapping[str, Any], film: bool = False) -> list[str]:
    """Say if the masks of learned objectness are not the objects'."""
    advice = (
        "keep the background and the light on it still within a pair, or raise data.image_size or "
        "train.steps"
    )
    if (share := scores["unexplained_change"]) > _UNEXPLAINED:
        sign = f"{share:.0%} of what changes within a pair is no object"
    elif film and (share := scores["inner_change"]) > _INNER:
        sign = f"the masks do not move with the objects ({share:.0%} of the change is inside them)"
        advice = "use a longer film, in which the objects take more paths"
    elif scores.get("box_iou", 1) < 0.5:
        sign = f"their boxes do not fit the true ones (IoU {scores['box_iou']:.2f})"
    else:
        return []
    return [f"The slots have not found the objects' outlines: {sign}. Try this: {advice}."]


def diagnose_tracks(scores: Mapping[str, Any]) -> list[str]:
    """Say if the model's tracks are not the table's."""
    if missed := scores.get("missed_tracks"):
        more = f" and {len(missed) - _NAMED} more" if len(missed) > _NAMED else ""
        return [
            f"The slots miss the table's track {', '.join(missed[:_NAMED])}{more} in most frames. "
            "An object that never moves is found only if it looks like those that do. Try this: "
            "track frames in which it moves, or raise data.image_size if it is small."
        ]
    if (idf1 := scores.get("idf1", 1)) < ENOUGH:
        return [
            f"The tracks do not keep the table's identities (IDF1 {idf1:.2f}). Try this: raise "
            "data.image_size if objects merge, or film more frames a second."
        ]
    return []


def _fails(scores: Mapping[str, float], least_r2: float, sign_only: bool) -> bool:
    """Judge one property by its true values, or else by its offsets."""
    if "correlation" not in scores:
        return scores.get("offset_r2", 1) < least_r2
    scaled = sign_only or abs(scores["slope"] - 1) <= _SLOPE_TOLERANCE
    return scores["correlation"] < _LEAST_CORRELATION or not scaled


def _listed(properties: Mapping[str, Mapping[str, float]]) -> str:
    labels = {"offset_r2": "offset R²", "correlation": "correlation", "slope": "slope"}
    figures = {
        name: ", ".join(f"{label} {each[key]:.2f}" for key, label in labels.items() if key in each)
        for name, each in properties.items()
    }
    return ", ".join(f"property {name} ({text})" for name, text in figures.items())
