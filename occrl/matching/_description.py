"""Which matchers this build and this machine offer."""

from ._backend import core, thread_limit


def describe() -> dict[str, str]:
    """What is active, for `occrl info`."""
    return {
        "instruction set": core.active_isa().name,
        "matcher threads": str(thread_limit(None) or core.available_processors()),
        "CUDA matchers": core.CUDA_BUILD or "not built, so GPU costs are matched on the CPU",
        **_describe_gpus(),
    }


def _describe_gpus() -> dict[str, str]:
    import torch

    from ._cuda import obstacle

    return {
        f"matching on GPU {index}": f"no: {obstacle(index)}" if obstacle(index) else "yes"
        for index in range(torch.cuda.device_count())
    }
