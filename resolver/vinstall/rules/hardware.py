"""Targets that cannot be as they were described, whatever is installed on them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from vinstall.knowledge import gpus
from vinstall.knowledge.generations import row_of
from vinstall.knowledge.libraries import DroppedGpus, libraries
from vinstall.model.findings import Finding
from vinstall.model.target import Gpu, Target
from vinstall.model.versions import Capability


def wrong_processor(target: Target) -> list[Finding]:
    if target.arch == "aarch64":
        return []
    return [
        Finding(
            "unchecked",
            "note",
            f"The {gpu.name} ships only in aarch64 machines, but this target is {target.arch}.",
            fix="Pass --arch aarch64.",
            evidence="documented",
        )
        for gpu in filter(gpus.is_arm_only, target.gpus)
    ]


def unknown_to_driver(target: Target) -> Iterator[Finding]:
    for row in map(row_of, target.gpus):
        if target.driver and not row.runs_on(target.driver):
            needed = (
                f"{row.since} or later" if target.driver.branch < row.since else f"{row.until} or earlier"
            )
            yield Finding(
                "host-fault",
                "warning",
                f"Driver {target.driver} does not know the {row.gpu.name}, so nothing will run on it.",
                fix=f"Check both with `nvidia-smi` on the target. This GPU needs driver branch {needed}.",
                evidence="documented",
            )


def no_forward_compatibility(gpu: Gpu) -> Finding:
    return Finding(
        "host-fault",
        "warning",
        f"Forward compatibility does not work on the {gpu.name} (CUDA error 804), so it was not counted.",
        fix="Leave out --cuda-compat, and upgrade the driver to get a newer CUDA.",
        evidence="documented",
    )


def dropped_gpus(gpus: Iterable[Gpu]) -> Iterator[tuple[DroppedGpus, Gpu]]:
    """The entries of libraries whose later releases lack one of these GPUs, each with that GPU."""
    oldest = min(gpus, key=lambda gpu: gpu.capability, default=None)
    for entry in libraries().dropped_gpus:
        if oldest and oldest.capability < Capability(*entry.oldest):
            yield entry, oldest
