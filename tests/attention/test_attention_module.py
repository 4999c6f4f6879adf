"""What the function and the module promise beyond their arithmetic."""

import multiprocessing

import pytest
import torch

from occrl.attention import SlotAttention, slot_attention


def gradients(module, inputs, **options):
    torch.manual_seed(1)
    slots = module(inputs, **options)
    return slots, *torch.autograd.grad(slots.square().sum(), [inputs, *module.parameters()])


@pytest.mark.parametrize("fused", [True, False])
def test_slots_compete_for_inputs_and_average_their_share(device, fused):
    q = torch.tensor([[[50.0], [-50.0]]], device=device)
    k = torch.tensor([[[1.0], [1.0], [-1.0], [torch.nan]]], device=device)
    v = torch.tensor([[[2.0], [4.0], [10.0], [torch.inf]]], device=device)
    mask = k[..., 0].isfinite()
    updates, attention = slot_attention(q, k, v, mask=mask, return_attention=True, fused=fused)
    torch.testing.assert_close(updates.cpu(), torch.tensor([[[3.0], [10.0]]]))
    torch.testing.assert_close(attention.cpu(), torch.tensor([[[1.0, 1, 0, 0], [0, 0, 1, 0]]]))


@pytest.mark.parametrize(("items", "slots", "length"), [(0, 3, 5), (2, 0, 5), (2, 3, 0)])
def test_empty_dimensions(device, items, slots, length):
    q, k = torch.randn(items, slots, 4, device=device), torch.randn(items, length, 4, device=device)
    assert slot_attention(q, k, k).equal(torch.zeros_like(q))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_on_the_cpu_is_computed_in_float32(dtype):
    q, k = torch.randn(2, 3, 8).to(dtype), torch.randn(2, 50, 8).to(dtype)
    assert slot_attention(q, k, k).equal(slot_attention(q.float(), k.float(), k.float()).to(dtype))


def test_sizes_beyond_the_triton_kernels_still_work(device):
    q, k = torch.randn(2, 33, 257), torch.randn(2, 20, 257)
    updates = slot_attention(q.to(device), k.to(device), k.to(device))
    torch.testing.assert_close(updates.cpu(), slot_attention(q, k, k, fused=False))


def test_results_are_the_same_on_every_call(device):
    module = SlotAttention(5, 24).to(device)
    inputs = torch.randn(3, 5000, 24, device=device, requires_grad=True)
    assert all(map(torch.equal, gradients(module, inputs), gradients(module, inputs)))


def attend_on(threads):
    generator = torch.Generator().manual_seed(0)
    q, k = (torch.randn(3, n, 4, generator=generator, requires_grad=True) for n in (5, 2500))
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        updates = slot_attention(q, k, k)
        return updates, *torch.autograd.grad(updates.square().sum(), [q, k])
    finally:
        torch.set_num_threads(before)


def test_results_do_not_depend_on_the_thread_count(wide_isa):
    for threads in (2, 5):
        assert all(map(torch.equal, attend_on(1), attend_on(threads)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_threads_after_its_parent():
    q, k = torch.randn(3, 5, 4), torch.randn(3, 2500, 4)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = slot_attention(q, k, k).tolist()

        def attend_again():
            assert slot_attention(q, k, k).tolist() == expected

        child = multiprocessing.get_context("fork").Process(target=attend_again, daemon=True)
        child.start()
        child.join(60)
        child.kill()
    finally:
        torch.set_num_threads(before)
    assert child.exitcode == 0


def test_little_is_saved_beside_the_inputs(device):
    """A GPU saves them once more, normalised, and the CPU three numbers for each."""
    module = SlotAttention(5, 8).to(device)
    inputs = torch.randn(2, 1009, 8, device=device, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        module(inputs, return_attention=True)
    long = [t for t in saved if t.numel() % 1009 == 0 and t.data_ptr() != inputs.data_ptr()]
    assert sum(t.numel() for t in long) == 2 * 1009 * (3 if device == "cpu" else 8)


@pytest.mark.parametrize("implicit", [False, True])
def test_every_parameter_gets_a_gradient_under_autocast_and_padding(device, implicit):
    module = SlotAttention(3, 8, implicit=implicit).to(device)
    inputs = torch.randn(2, 10, 8, device=device).bfloat16()
    inputs[:, 7:] = torch.nan
    with torch.autocast(device, torch.bfloat16):
        slots = module(inputs, num_slots=5, mask=inputs.isfinite().all(-1))
    assert slots.shape == (2, 5, 8)
    slots.float().square().sum().backward()
    for name, parameter in module.named_parameters():
        assert parameter.grad.isfinite().all(), name
        # What all queries share cancels in the softmax.
        assert parameter.grad.any() or name == "norm_slots.bias", name


def test_implicit_differentiation_is_that_of_the_last_round(device):
    implicit = SlotAttention(3, 8, iters=4, implicit=True).to(device)
    explicit = SlotAttention(3, 8, iters=3).to(device)
    explicit.load_state_dict(implicit.state_dict())
    inputs = torch.randn(2, 40, 8, device=device, requires_grad=True)
    start = torch.randn(2, 3, 8, device=device, requires_grad=True)
    settled = explicit(inputs, slots=start).detach().requires_grad_()
    explicit.iters = 1

    def run(module, slots):
        result = module(inputs, slots=slots)
        leaves = [inputs, slots, module.to_k.weight, module.norm_inputs.weight]
        return result, *torch.autograd.grad(result.square().sum(), leaves)

    torch.testing.assert_close(run(implicit, start), run(explicit, settled))


def test_wrong_arguments_are_named():
    q, k = torch.zeros(2, 3, 4), torch.zeros(2, 6, 4)
    with pytest.raises(ValueError, match=r"\[2, 3, 4\], \[2, 6, 3\]"):
        slot_attention(q, k[..., :3], k)
    with pytest.raises(TypeError, match=r"floating point.*int64"):
        slot_attention(q, k.long(), k)
    with pytest.raises(ValueError, match="share a device"):
        slot_attention(q, k, k.to("meta"))
    with pytest.raises(ValueError, match=r"bool mask of shape \[2, 6\].*float32"):
        slot_attention(q, k, k, mask=torch.ones(2, 6))
    module = SlotAttention(3, 4)
    with pytest.raises(ValueError, match=r"inputs \[B, N, 4\], got \[6, 4\]"):
        module(k[0])
    with pytest.raises(TypeError, match=r"floating point.*uint8"):
        module(k.byte())
    with pytest.raises(ValueError, match="inputs are on meta"):
        module(k.to("meta"))
    with pytest.raises(ValueError, match=r"bool mask of shape \[2, 6\].*\[2, 5\]"):
        module(k, mask=torch.ones(2, 5, dtype=torch.bool))
    with pytest.raises(ValueError, match=r"slots \[2, S, 4\], got \[1, 3, 4\]"):
        module(k, slots=q[:1])
    with pytest.raises(ValueError, match="num_slots is 4, but 3"):
        module(k, slots=q, num_slots=4)
    with pytest.raises(ValueError, match="at least 1"):
        module(k, num_slots=0)
    module.iters = 0
    with pytest.raises(ValueError, match="iters must be at least 1"):
        module(k)


def test_slots_of_your_own_train_under_distributed_data_parallel():
    distributed = torch.distributed
    module, inputs, own = SlotAttention(2, 4), torch.randn(1, 5, 4), torch.randn(1, 2, 4)
    expected = module(inputs, slots=own)
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(module)
        for _ in range(3):
            (slots := parallel(inputs, slots=own)).sum().backward()
    finally:
        distributed.destroy_process_group()
    assert torch.equal(slots, expected)
    assert not module.slots_mu.grad.any()
