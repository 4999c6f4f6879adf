"""The versions, hardware and settings that a bug report needs."""

import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import torch

from occrl.attention import triton_unsupported_reason
from occrl.matching.launching import core, cuda, thread_limit

# Those that steer a kernel. Wider prefixes could put a token into a public report.
_VARIABLES = re.compile(
    r"(OCCRL|OMP)_\w+|MKL_NUM_THREADS|CC|CUDA_(HOME|LAUNCH_BLOCKING|VISIBLE_DEVICES)"
    r"|TRITON_(CACHE_DIR|INTERPRET|\w+_PATH)|PYTORCH_\w*(ALLOC_CONF|CACHING)|\w+_TF32_\w*OVERRIDE"
)


def facts() -> dict[str, str]:
    """What is installed, what it runs on, and which kernels are active."""
    variables = [f"{name}={os.environ[name]}" for name in filter(_VARIABLES.fullmatch, os.environ)]
    return {
        "occrl": _version("occrl"),
        "python": f"{platform.python_version()} on {sys.platform}",
        **{
            name: _version(name)
            for name in ("numpy", "scipy", "torch", "triton", "lightning-fabric")
        },
        "platform": platform.platform(),
        "cpu": f"{platform.machine()}, {torch.get_num_threads()} torch threads",
        "processor": _processor(),
        "kernels": core.__file__,
        "torch's CUDA": torch.version.cuda or "none",
        "driver": _driver(),
        **_gpus(),
        **active_kernels(),
        "environment": " ".join(sorted(variables)) or "no relevant variable is set",
    }


def active_kernels() -> dict[str, str]:
    """Which code matches and attends, on the CPU and on each GPU."""
    lines = {
        "instruction set": core.active_isa().name,
        "matcher threads": str(thread_limit(None) or core.available_processors()),
        "CUDA matchers": core.CUDA_BUILD or "not built, so GPU costs are matched on the CPU",
        "slot attention": "C++ on the CPU",
    }
    for index in range(torch.cuda.device_count()):
        cause = cuda.unsupported_reason(index)
        lines[f"matching on GPU {index}"] = f"no: {cause}" if cause else "yes"
        cause = triton_unsupported_reason(torch.device("cuda", index))
        lines[f"slot attention on GPU {index}"] = f"plain torch: {cause}" if cause else "Triton"
    return lines


def aligned(rows: dict[str, str]) -> str:
    """Names and values in two columns."""
    width = max(map(len, rows))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "not installed"


def _processor() -> str:
    cpus = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    return named[1] if named else platform.processor() or "unknown"


def _driver() -> str:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader", "--id=0"]
    try:
        return subprocess.check_output(command, text=True, timeout=20).strip()
    except FileNotFoundError:
        return "nvidia-smi is not installed"
    except (OSError, subprocess.SubprocessError) as error:
        return f"unknown: {error}"


def _gpus() -> dict[str, str]:
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return {"gpus": ", ".join(f"{gpu.name} (sm_{gpu.major}{gpu.minor})" for gpu in gpus) or "none"}
