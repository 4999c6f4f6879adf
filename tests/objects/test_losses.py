import pytest
import torch

from occrl.objects import latent_loss, match_slots, total_offset_loss

MATCHERS = ["hungarian", "lp", "exact"]


@pytest.fixture
def frames():
    generator = torch.Generator().manual_seed(0)
    before, offsets = torch.randn(2, 5, 4, 2, generator=generator)
    return before, before + offsets, offsets[:, [2, 0, 3]]


@pytest.mark.parametrize("matcher", MATCHERS)
def test_true_latents_have_no_loss_whatever_the_offsets_order(frames, matcher):
    assert latent_loss(*frames, matcher=matcher) < 1e-10


def test_only_double_matching_or_a_cue_survives_shuffled_slots(frames):
    before, after, offsets = frames
    shuffle = [1, 2, 3, 0]
    after = after[:, shuffle]
    assert latent_loss(before, after, offsets, matcher="exact") < 1e-10
    assert latent_loss(before, after, offsets, matcher="hungarian") > 0.1
    cue = (1 - torch.eye(4)[:, shuffle]).expand(5, 4, 4)
    source, target = match_slots(before, after, offsets, "hungarian", cue)
    assert source.tolist() == [[2, 0, 3]] * 5
    assert target.tolist() == [[1, 3, 2]] * 5


def test_the_cue_steers_double_matching_but_is_not_in_the_loss():
    latents, still = torch.tensor([[[0.0], [3.0]]]), torch.zeros(1, 2, 1)
    assert latent_loss(latents, latents, still, cue=100 * torch.eye(2)[None] + 5) == 9


def test_the_total_catches_a_mirror_in_any_slot_order():
    before, after = torch.tensor([[[0.0], [5.0]]]), torch.tensor([[[7.0], [1.0]]])
    offsets = torch.tensor([[[1.0], [2.0]]])
    assert total_offset_loss(before, after, offsets) == 0
    assert total_offset_loss(-before, -after, offsets) == 6**2 / 2


def test_the_sparse_minimum_is_double_matching_with_one_offset():
    generator = torch.Generator().manual_seed(0)
    before, after, cue = torch.rand(3, 50, 4, 4, generator=generator)
    offsets = torch.randn(50, 1, 4, generator=generator)
    simple, exact = (match_slots(before, after, offsets, m, cue) for m in ("minimum", "exact"))
    assert all(map(torch.equal, simple, exact))
    before[3] = torch.nan
    assert latent_loss(before, after, offsets, matcher="minimum").isnan()
    with pytest.raises(ValueError, match="one offset a pair, got 4"):
        match_slots(before, after, after, "minimum")


def test_the_robust_loss_is_pseudo_huber():
    zero, after = torch.zeros(1, 1, 1), torch.full((1, 1, 1), 4.0)
    assert latent_loss(zero, after, zero) == 16
    assert latent_loss(zero, after, zero, robust_scale=3) == 2 * 3 * (5 - 3)


@pytest.mark.parametrize("matcher", MATCHERS)
def test_latents_that_are_not_finite_give_nan(frames, matcher):
    frames[0][1] = torch.nan
    assert latent_loss(*frames, matcher=matcher, cue=torch.zeros(5, 4, 4)).isnan()
