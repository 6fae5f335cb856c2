"""Which source archives a plan may hold, and what compiling them means."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from vinstall.index.urls import local_path
from vinstall.knowledge.recipes import has_recipe, recipe_for
from vinstall.model.findings import Finding
from vinstall.model.flavor import Flavor
from vinstall.model.plan import Policy, SourceBuild
from vinstall.model.stack import Build, Stack
from vinstall.model.target import Target
from vinstall.model.versions import Capability, days_between
from vinstall.resolve.candidates import Candidate
from vinstall.resolve.finder import PackageFinder
from vinstall.rules.flavor import is_known_gpu_name, torch_of
from vinstall.runtime.compiler import architectures, cuda_for
from vinstall.text import listing
from vinstall.wheels.store import FactStore

# The subjects of a finding that --allow-source would end; and of one whose release has no wheel for any platform.
NEEDS_CONSENT, SOURCE_ONLY = "allow-source", "source-only"
# Nobody who asks for a package wants one that is this many days older, only to be spared a build.
_FURTHEST_BACK = 270


class Archives:
    """A GPU package is not compiled by surprise: it takes a recipe or the user's consent."""

    def __init__(self, finder: PackageFinder, store: FactStore, policy: Policy) -> None:
        self._finder, self._store, self._policy = finder, store, policy
        self._with_gpu_sources: set[str] = set()

    def obstacle(self, candidate: Candidate, *, read: bool) -> Finding | None:
        """Why this candidate may not be compiled. With `read`, its archive is opened where its name does not tell."""
        name = candidate.name
        if not candidate.is_source or candidate.direct:
            return None
        recipe = recipe_for(name, candidate.version)
        if recipe and recipe.unbuildable:
            message = f"{candidate} cannot be built: {recipe.unbuildable}."
            fix = "Use another release, or request its repository by URL."
            return Finding("platform-unsupported", "error", message, name, fix, "documented", (SOURCE_ONLY,))
        if recipe or name in self._policy.allow_source or name in self._policy.no_binary:
            return None
        # NVIDIA's archives with a CUDA in their name are stubs, which fetch a wheel that nobody has judged.
        by_name = is_known_gpu_name(name) or has_recipe(name) or Flavor.from_name(name)
        if not (by_name or name in self._with_gpu_sources or (read and self.compiles_gpu_code(candidate))):
            return None
        wheels = self._finder.wheels_of(candidate)
        finding = self._finder.platform.wheel_obstacle(str(candidate), name, wheels)
        if wheels:
            fix = f"{finding.fix[:-1]}, or pass --allow-source {name} to compile it."
            return replace(finding, fix=fix, subjects=(NEEDS_CONSENT,))
        fix = f"Pass --allow-source {name} to compile it."
        return replace(finding, fix=fix, subjects=(NEEDS_CONSENT, SOURCE_ONLY))

    def compiles_gpu_code(self, candidate: Candidate) -> bool:
        """Whether installing it runs nvcc. Without a recipe, this reads the whole archive."""
        if not candidate.is_source:
            return False
        if recipe := recipe_for(candidate.name, candidate.version):
            return recipe.compiles
        if candidate.declared is None:
            with candidate.reading() as artifact:
                sources = self._store.sources(artifact)
        elif (folder := local_path(candidate.artifact.file.url)) and folder.is_dir():
            from vinstall.wheels.source import folder_sources

            sources = folder_sources(folder)
        else:
            return False
        if found := sources.has_gpu_sources and sources.compiles:
            # Its other releases are then not opened one after the other.
            self._with_gpu_sources.add(candidate.name)
        return found

    def builds(
        self, chosen: Iterable[Candidate], stack: Stack, targets: Sequence[Target]
    ) -> Iterator[SourceBuild]:
        """The builds that a plan with these candidates takes."""
        for candidate in filter(self.compiles_gpu_code, chosen):
            recipe = recipe_for(candidate.name, candidate.version)
            torch = torch_of(stack) if recipe is None or recipe.uses_torch else None
            toolkit = cuda_for(stack, targets)
            codes = architectures(targets) if toolkit else ()
            yield SourceBuild(
                candidate.name, candidate.version, torch.version if torch else None, toolkit, codes
            )


def is_too_far_back(candidate: Candidate, lost: Candidate) -> bool:
    """Whether it is too old to stand in for a release that would have had to be compiled."""
    return days_between(candidate.released, lost.released) > _FURTHEST_BACK


def unsupported_gpus(builds: Iterable[Build], targets: Sequence[Target]) -> Iterator[Finding]:
    """The archives whose recipe rules out one of the targets' GPUs."""
    for build in builds:
        recipe = recipe_for(build.name, build.version) if build.file and not build.file.is_wheel else None
        if not (recipe and recipe.oldest_gpu):
            continue
        oldest = Capability(*recipe.oldest_gpu)
        if gpus := sorted({str(gpu) for target in targets for gpu in target.gpus if gpu.capability < oldest}):
            message = f"{build} needs compute capability {oldest} or later, so it cannot run on the {listing(gpus)}."
            fix = f"Do without {build.name}, or use a newer GPU."
            yield Finding("gpu-unsupported", "error", message, build.name, fix, "documented")


def build_warning(build: SourceBuild) -> Finding:
    """Say what will be compiled, against what, and for how long."""
    against = [
        f"{label} {version}" for label, version in (("torch", build.torch), ("CUDA", build.cuda)) if version
    ]
    recipe = recipe_for(build.name, build.version)
    minutes = recipe.cpu_minutes * max(len(build.architectures), 1) if recipe and recipe.cpu_minutes else None
    message = f"{build.name} {build.version} has no wheel that fits, so it is compiled"
    if against:
        message += f" with {listing(against)}"
    message += f". That takes about {minutes} minutes on one core." if minutes else ". That may take long."
    fix = "vinstall compiles it during the install, on as many cores as the memory allows."
    return Finding(
        "source-build", "warning", message, build.name, fix, "documented" if recipe else "declared"
    )


def asking_consent(findings: Sequence[Finding]) -> list[Finding]:
    """These findings about archives, each with the one fix that ends them all."""
    flags = " ".join(f"--allow-source {finding.culprit}" for finding in findings)
    return (
        [replace(f, fix=f"Pass {flags} to compile them.") for f in findings]
        if findings[1:]
        else list(findings)
    )
