"""What a plan is for, as plain data. Probed, read from a file, given by flags or found in a report, it is this type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from vinstall.knowledge import drivers
from vinstall.model.versions import Capability, CudaVersion, DriverVersion, Toolkit


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: Capability
    datacenter: bool = False
    """Whether NVIDIA's forward-compatibility libraries support it."""

    def __str__(self) -> str:
        sm = self.capability.sm
        return sm if self.name == sm else f"{self.name} ({sm})"


@dataclass(frozen=True)
class Cuda:
    """NVIDIA's GPUs and driver as an accelerator."""

    gpus: tuple[Gpu, ...] = ()
    driver: DriverVersion | None = None
    cuda_compat: CudaVersion | None = None
    """The CUDA version of a working forward-compatibility libcuda."""
    driver_cuda: CudaVersion | None = None
    """The CUDA version that the driver itself reports. It outranks the table of drivers."""
    toolkit: Toolkit | None = field(default=None, compare=False)
    libraries: frozenset[str] = field(default=frozenset(), compare=False)
    """The toolkit's sonames in ld.so's cache. Only a probe of this machine sets these two."""

    @cached_property
    def newest_toolkit(self) -> CudaVersion | None:
        """The newest toolkit whose PTX the effective driver compiles."""
        native = self.driver_cuda or (drivers.newest_toolkit(self.driver) if self.driver else None)
        return max((version for version in (native, self.cuda_compat) if version), default=None)


@dataclass(frozen=True)
class Target:
    """A platform, a Python and an accelerator. What is unknown is None or empty, and is reported as unchecked."""

    accelerator: Cuda | None = Cuda()
    """None for a machine that is known to have no GPU."""
    python: tuple[int, ...] | None = None
    """(3, 11), or (3, 11, 7) where the patch level is known."""
    free_threaded: bool = False
    glibc: tuple[int, int] | None = None
    arch: str | None = None
    wsl: bool = False
    container: bool = False
    label: str = field(default="", compare=False)
    """Names the machine in a fleet: its file or its GPU."""

    def with_cuda(self, **changes: Any) -> Target:
        """This target, with these fields of its `Cuda` changed."""
        return replace(self, accelerator=replace(self.accelerator or Cuda(), **changes))

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.accelerator.gpus if self.accelerator else ()

    @property
    def driver(self) -> DriverVersion | None:
        return self.accelerator.driver if self.accelerator else None

    @property
    def cuda_compat(self) -> CudaVersion | None:
        return self.accelerator.cuda_compat if self.accelerator else None

    @property
    def driver_cuda(self) -> CudaVersion | None:
        return self.accelerator.driver_cuda if self.accelerator else None

    @property
    def cuda(self) -> CudaVersion | None:
        return self.accelerator.newest_toolkit if self.accelerator else None

    @property
    def cuda_majors(self) -> set[int]:
        """The CUDA majors that both the driver and every GPU support."""
        return {
            major
            for major, oldest in drivers.oldest_capabilities().items()
            if self.runs_cuda(major) and all(gpu.capability >= oldest for gpu in self.gpus)
        }

    def runs_cuda(self, major: int) -> bool | None:
        """Whether the effective driver runs builds of this CUDA major; None where it is unknown."""
        if self.cuda is None:
            return None
        if self.cuda.major >= major:
            return True
        floor = drivers.floor(major)
        return bool(self.driver and floor and self.driver.at_least(floor))


def common_majors(targets: Sequence[Target]) -> set[int]:
    """The CUDA majors that every target runs."""
    return set.intersection(*(target.cuda_majors for target in targets))
