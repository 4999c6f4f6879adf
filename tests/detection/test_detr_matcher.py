"""`DetrMatcher` on lists of targets."""

import copy
import pickle

import pytest
import torch

from occrl.detection import DetrMatcher

both_costs = pytest.mark.parametrize("focal", [False, True], ids=["softmax", "focal"])


def lists(pairs):
    return [[side.tolist() for side in pair] for pair in pairs]


@both_costs
@pytest.mark.parametrize(
    ("queries", "classes"), [(1, 1), (7, 2), (8, 8), (9, 9), (33, 16), (70, 19), (140, 3)]
)
def test_pairs_are_the_best(anywhere, batch, assert_best, focal, queries, classes):
    outputs, targets = batch([3, 0, 1, 12], queries, classes, anywhere)
    assert_best(DetrMatcher(focal=focal)(outputs, targets), outputs, targets, focal=focal)


@pytest.mark.parametrize(
    "settings",
    [
        {"bbox_cost": 0, "giou_cost": 0},
        {"class_cost": 0, "giou_cost": 0},
        {"class_cost": 0, "bbox_cost": 0},
        {"class_cost": -3},
        {"focal": True, "alpha": 0.9, "class_cost": 4},
        {"focal": True, "gamma": 0, "class_cost": 4},
        {"focal": True, "gamma": 7.5, "class_cost": 4},
    ],
    ids=str,
)
def test_each_setting_decides_the_pairs(anywhere, batch, assert_best, settings):
    outputs, targets = batch([20, 14, 20, 20, 20, 20], device=anywhere)
    pairs = DetrMatcher(**settings)(outputs, targets)
    assert_best(pairs, outputs, targets, **settings)
    usual = DetrMatcher(class_cost=4, focal=True) if "focal" in settings else DetrMatcher()
    assert lists(pairs) != lists(usual(outputs, targets))


@both_costs
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_precisions(anywhere, batch, assert_best, focal, dtype):
    outputs, targets = batch([9, 20], classes=21, device=anywhere, dtype=dtype)
    pairs = DetrMatcher(focal=focal)(outputs, targets)
    assert_best(pairs, outputs, targets, 1e-12 if dtype == torch.float64 else 1e-5, focal=focal)


def test_float64_tells_apart_what_float32_cannot(anywhere):
    box = torch.tensor([[0.5, 0.5, 0.2, 0.2]], dtype=torch.float64, device=anywhere)
    boxes = box + torch.tensor([[3e-11], [1e-11], [2e-11]], dtype=torch.float64, device=anywhere)
    outputs = {"logits": torch.zeros(1, 3, 2, device=anywhere), "pred_boxes": boxes[None]}
    assert lists(DetrMatcher()(outputs, [{"labels": torch.tensor([0]), "boxes": box}])) == [
        [[1], [0]]
    ]


@both_costs
def test_strides_and_mixed_dtypes(anywhere, batch, assert_best, focal):
    outputs, targets = batch([5, 11], 40, 18, anywhere)
    outputs["logits"] = outputs["logits"].bfloat16().mT.contiguous().mT[:, ::2]
    outputs["pred_boxes"] = outputs["pred_boxes"].mT.contiguous().mT[:, 20:].requires_grad_()
    targets[0]["boxes"] = targets[0]["boxes"].double().T.contiguous().T
    targets[1]["class_labels"] = targets[1]["class_labels"].to("cpu" if focal else anywhere).byte()
    targets[0]["class_labels"] = targets[0]["class_labels"].to("cpu" if focal else anywhere).int()
    assert_best(DetrMatcher(focal=focal)(outputs, targets), outputs, targets, focal=focal)


def test_extreme_logits(anywhere, batch, assert_best):
    outputs, targets = batch([9, 9], classes=12, device=anywhere)
    outputs["logits"][0] *= 1e4
    outputs["logits"][1, :, ::2] = -torch.inf
    assert_best(DetrMatcher()(outputs, targets), outputs, targets)
    outputs["logits"].clamp_(max=5)
    assert_best(DetrMatcher(focal=True)(outputs, targets), outputs, targets, 1e-3, focal=True)


def test_degenerate_boxes(anywhere, batch, assert_best):
    outputs, targets = batch([8, 8, 8], 8, device=anywhere)
    outputs["pred_boxes"][0, :4, 2:] = targets[0]["boxes"][2:6, 2:] = 0
    outputs["pred_boxes"][1] = targets[1]["boxes"][:] = 0
    outputs["pred_boxes"][2, :4, 2] *= -1
    targets[2]["boxes"][::2, 3] *= -1
    assert_best(DetrMatcher()(outputs, targets), outputs, targets)


def test_nothing_to_match(anywhere, batch):
    matcher, nothing = DetrMatcher(), {"labels": torch.tensor([]), "boxes": torch.tensor([])}
    assert matcher(*batch([], device=anywhere)) == []
    assert lists(matcher(*batch([2], queries=0, device=anywhere))) == [[[], []]]
    assert lists(matcher(batch([0, 0], device=anywhere)[0], [nothing] * 2)) == [[[], []]] * 2


def test_the_original_detrs_keys(batch):
    outputs, targets = batch([4, 2])
    renamed = {"pred_logits": outputs["logits"], "pred_boxes": outputs["pred_boxes"], "aux": []}
    theirs = [{"labels": t["class_labels"], "boxes": t["boxes"], "size": 3} for t in targets]
    assert lists(DetrMatcher()(renamed, theirs)) == lists(DetrMatcher()(outputs, targets))


def test_each_group_is_matched_alone(anywhere, batch):
    outputs, targets = batch([4, 0, 13], 30, device=anywhere)
    matcher = DetrMatcher(focal=True)
    expected = [[[], []] for _ in targets]
    for first in (0, 10, 20):
        part = {key: value[:, first : first + 10] for key, value in outputs.items()}
        for image, (queries, own) in zip(expected, matcher(part, targets), strict=True):
            image[0] += (first + queries).tolist()
            image[1] += own.tolist()
    assert lists(matcher(outputs, targets, groups=3)) == expected
    assert lists(matcher(outputs, targets, group_detr=3)) == expected
    with pytest.raises(ValueError, match="groups is 2, but group_detr is 3"):
        matcher(outputs, targets, 2, group_detr=3)


@both_costs
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("culprit", ["logits", "predicted boxes", "target boxes"])
def test_raise_names_the_first_image_and_the_cause(anywhere, batch, focal, value, culprit):
    if focal and culprit == "logits" and value == torch.inf:
        value = -torch.nan  # An infinite logit has a finite focal cost.
    outputs, targets = batch([3, 3, 3, 3], device=anywhere)
    for image in (2, 3):
        tensors = outputs["logits"][image], outputs["pred_boxes"][image], targets[image]["boxes"]
        tensors[["logits", "predicted boxes", "target boxes"].index(culprit)][-1] = value
    with pytest.raises(ValueError, match=f"image 2 cannot be matched: its {culprit} hold a NaN"):
        DetrMatcher(focal=focal)(outputs, targets, groups=2)


@both_costs
def test_avoid_leaves_out_what_is_invalid(anywhere, batch, focal):
    outputs, targets = batch([6, 3], 9, device=anywhere)
    matcher = DetrMatcher(focal=focal, on_invalid="avoid")
    kept = {key: value[:1, :7] for key, value in outputs.items()}
    expected = matcher(kept, [{key: value[:5] for key, value in targets[0].items()}])
    outputs["logits"][0, 7] = outputs["pred_boxes"][0, 8, 2] = torch.nan
    targets[0]["boxes"][5, 0] = torch.inf
    outputs["pred_boxes"][1] = torch.nan
    assert lists(matcher(outputs, targets)) == [*lists(expected), [[], []]]


@pytest.mark.parametrize("on_invalid", ["raise", "avoid"])
@pytest.mark.parametrize("label", [-1, 7, 2**40])
def test_a_label_that_is_no_class(anywhere, batch, on_invalid, label):
    outputs, targets = batch([3, 3], device=anywhere)
    targets[1]["class_labels"][1] = label
    with pytest.raises(ValueError, match=f"image 1 .* label {label}, but the logits have 7"):
        DetrMatcher(on_invalid=on_invalid)(outputs, targets)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda o, t: o.pop("logits"), KeyError, "outputs has no 'logits' or 'pred_logits'"),
        (lambda o, t: t[1].pop("boxes"), KeyError, r"targets\[1\] has no 'boxes'"),
        (lambda o, t: t.pop(), ValueError, "2 images, but targets has 1"),
        (lambda o, t: o.update(logits=o["logits"][:, 1:]), ValueError, r"got \[2, 19, 7\]"),
        (lambda o, t: o.update(logits=o["logits"].numpy()), TypeError, "must be a tensor"),
        (lambda o, t: t[1].update(boxes=torch.rand(3, 5)), ValueError, r"image 1 has \[3\] and"),
        (lambda o, t: t[0].update(class_labels=[1, 2]), TypeError, "image 0 must be tensors"),
        (lambda o, t: t[0].update(class_labels=torch.ones(2)), TypeError, "must hold integers"),
    ],
)
def test_bad_input(batch, spoil, error, message):
    outputs, targets = batch([2, 3])
    spoil(outputs, targets)
    with pytest.raises(error, match=message):
        DetrMatcher()(outputs, targets)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"class_cost": 0, "bbox_cost": 0, "giou_cost": 0}, "cannot all be 0"),
        ({"bbox_cost": torch.nan}, "must be finite"),
        ({"gamma": -1}, "gamma at least 0"),
        ({"on_invalid": "skip"}, "on_invalid"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        DetrMatcher(**settings)


def test_groups_must_be_equal(batch):
    with pytest.raises(ValueError, match="20 queries cannot be split into 3"):
        DetrMatcher()(*batch([1]), groups=3)


def test_it_is_a_module_without_state(batch):
    matcher, arguments = DetrMatcher(2, focal=True), batch([9])
    assert not matcher.state_dict()
    for twin in copy.deepcopy(matcher), pickle.loads(pickle.dumps(matcher)):
        assert lists(twin(*arguments)) == lists(matcher(*arguments))
    matcher.class_cost = 30
    assert lists(matcher(*arguments)) == lists(DetrMatcher(30, focal=True)(*arguments))


def test_threads_change_nothing(isa, batch):
    arguments, before = batch([30, 0, 5, 9] * 4, 300, 91), torch.get_num_threads()
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(lists(DetrMatcher()(*arguments)))
    torch.set_num_threads(before)
    assert results[0] == results[1]


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch's own, at any graph break
def test_a_compiled_loss_may_call_it(batch):
    (outputs, targets), matcher = batch([4, 2]), DetrMatcher()

    def loss(boxes):
        queries, own = matcher({**outputs, "pred_boxes": boxes * 0.9}, targets)[0]
        return (boxes[0, queries] - targets[0]["boxes"][own]).abs().sum()

    boxes = outputs["pred_boxes"].requires_grad_()
    assert torch.compile(loss, backend="eager")(boxes) == loss(boxes)
