"""`patch_transformers`, on every matcher of the installed transformers."""

import ast
import importlib
import inspect
import sys
import types
from pathlib import Path

import pytest
import scipy.optimize
import torch

from occrl.detection import _listed, _patch, patch_transformers

transformers = pytest.importorskip("transformers")
WHOLE = [f"{name}HungarianMatcher" for name in ("", "DeformableDetr", "LwDetr", "RTDetr")]


def installed_matchers():
    """Found in the source, not in the way that the patch finds them."""
    root = Path(transformers.__file__).parent
    for path in sorted(root.rglob("*.py")):
        if not path.name.startswith("modular_") and b"HungarianMatcher(" in path.read_bytes():
            module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            for node in ast.parse(path.read_bytes()).body:
                if isinstance(node, ast.ClassDef) and node.name.endswith("HungarianMatcher"):
                    yield f"{module}.{node.name}"


MATCHERS = {name.rpartition(".")[2]: name for name in installed_matchers()}
each_matcher = pytest.mark.parametrize("name", MATCHERS)


def build(name, **config):
    kind = getattr(importlib.import_module(MATCHERS[name].rpartition(".")[0]), name)
    if "config" in inspect.signature(kind).parameters:
        return kind(transformers.RTDetrConfig(**config))
    return kind(2, 5, 3)


def run(matcher, outputs, targets):
    """Calls any of the matchers, with masks and label maps that follow from a seed."""
    torch.manual_seed(0)
    images, queries, classes = outputs["logits"].shape
    masks = torch.randn(images, queries, 8, 8)
    true_masks = [torch.rand(len(target["boxes"]), 8, 8).round() for target in targets]
    parameters = inspect.signature(matcher.forward).parameters
    if "masks_queries_logits" in parameters:
        pairs = matcher(masks, outputs["logits"], true_masks, [t["class_labels"] for t in targets])
    else:
        outputs = {**outputs, "pred_masks": masks, "label_maps": [torch.eye(classes)] * images}
        targets = [{**t, "masks": own} for t, own in zip(targets, true_masks, strict=True)]
        pairs = matcher(outputs, targets, *[2][: "group_detr" in parameters])
    return [[(side.dtype, side.tolist()) for side in pair] for pair in pairs]


def outcome(*arguments):
    try:
        return run(*arguments)
    except Exception as error:
        return type(error), str(error)


@pytest.fixture
def calls(monkeypatch):
    """Lists the calls of occrl's solver and of its whole matcher."""
    made = []

    def record(owner, name, label):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: made.append(label) or function(*a, **k))

    record(_patch, "linear_sum_assignment", "solver")
    record(_listed, "match", "whole")
    return made


def test_every_matcher_is_changed():
    with patch_transformers() as patch:
        assert sorted(patch.changed) == sorted(MATCHERS.values())
        assert set(patch.whole) >= {MATCHERS[name] for name in WHOLE}
        assert patch_transformers() is patch


@each_matcher
def test_the_patch_reaches_it_and_is_undone(name, batch, calls):
    matcher, arguments = build(name), batch([3, 12, 1, 25])
    module, forward = sys.modules[type(matcher).__module__], type(matcher).forward
    before = run(matcher, *arguments)

    with patch_transformers() as patch:
        calls.clear()
        assert run(matcher, *arguments) == before
        assert set(calls) == {"whole" if MATCHERS[name] in patch.whole else "solver"}

    calls.clear()
    assert run(matcher, *arguments) == before
    assert not calls
    assert type(matcher).forward is forward
    assert module.linear_sum_assignment is scipy.optimize.linear_sum_assignment


def spoilt_batches(batch):
    for key, where, value in [
        ("logits", (1, 4), torch.nan),
        ("logits", (2, 4), torch.nan),
        ("logits", (1, 4, 0), torch.inf),
        ("pred_boxes", (1, 4), torch.nan),
        ("pred_boxes", (2, 4), torch.nan),
        ("pred_boxes", (1, 4, 2), -0.5),
        ("pred_boxes", (1, 4, 2), 0),
        ("boxes", (0, 0), torch.nan),
        ("boxes", (0, 3), -0.5),
        ("boxes", (0, 3), 0),
        ("class_labels", 0, -1),
        ("class_labels", 0, 99),
    ]:
        outputs, targets = batch([3, 6, 0])
        {**outputs, **targets[1]}[key][where] = value
        yield outputs, targets


def test_each_keeps_its_own_behaviour_on_invalid_values(batch):
    def outcomes():
        return {n: [outcome(build(n), *b) for b in spoilt_batches(batch)] for n in MATCHERS}

    before = outcomes()
    with patch_transformers():
        assert outcomes() == before
    assert {type(own) for own in before["HungarianMatcher"]} == {list, tuple}, "only some raise"


@pytest.mark.parametrize(
    "config", [{"use_focal_loss": False}, {"matcher_alpha": 0.9, "matcher_gamma": 0.5}], ids=str
)
def test_a_matchers_own_settings_are_used(batch, config):
    matcher, arguments = build("RTDetrHungarianMatcher", **config), batch([20, 20])
    before = run(matcher, *arguments)
    with patch_transformers():
        assert run(matcher, *arguments) == before != run(build(type(matcher).__name__), *arguments)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("alpha = 0.25", "alpha = 0.3"),
        ("p=1", "p=2"),
        (".sigmoid()", ".clamp(-4, 4).sigmoid()"),
        ("self.giou_cost * giou_cost", "getattr(self, 'scale', 1) * self.giou_cost * giou_cost"),
        ("self.giou_cost * giou_cost", "self.giou_cost * giou_cost + outputs.get('prior', 0)"),
        ("outputs, targets)", "outputs, targets, top_k=1)"),
    ],
)
def test_a_matcher_with_other_costs_keeps_them(monkeypatch, old, new):
    """A later version of transformers might hold any of these."""
    original = importlib.import_module("transformers.loss.loss_deformable_detr")
    source = inspect.getsource(original.DeformableDetrHungarianMatcher)
    assert old in source
    for name, text in {"same": source, "other": source.replace(old, new)}.items():
        module = types.ModuleType(f"transformers.loss.loss_{name}")
        vars(module).update(vars(original), __name__=module.__name__)
        exec(text, vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
    same, other = (f"transformers.loss.loss_{n}.{WHOLE[1]}" for n in ("same", "other"))
    with patch_transformers() as patch:
        assert same in patch.whole
        assert other in set(patch.changed) - set(patch.whole)


def test_undoing_spares_a_later_replacement(monkeypatch):
    kind = type(build("HungarianMatcher"))
    monkeypatch.setattr(kind, "forward", kind.forward)
    with patch_transformers():
        kind.forward = theirs = lambda *_: []
    assert kind.forward is theirs


def test_patching_draws_no_random_numbers():
    state = torch.get_rng_state()
    with patch_transformers():
        assert torch.equal(torch.get_rng_state(), state)


def test_a_model_has_the_same_loss(batch, calls):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.YolosConfig(
        **sizes, intermediate_size=16, image_size=(32, 32), num_labels=7, initializer_range=0.5
    )
    model = transformers.YolosForObjectDetection(config).eval()
    inputs = {"pixel_values": torch.rand(2, 3, 32, 32), "labels": batch([3, 8])[1]}
    before = model(**inputs).loss
    with patch_transformers():
        calls.clear()
        assert model(**inputs).loss == before
    assert calls == ["whole"]
