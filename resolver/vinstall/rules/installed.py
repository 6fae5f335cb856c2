"""The stack that is on disk."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from vinstall.environment.installed import InstalledDistribution
from vinstall.knowledge.catalog import shipped_catalog
from vinstall.knowledge.libraries import framework
from vinstall.knowledge.recipes import BUILD_RECORD
from vinstall.model.stack import Build, Stack
from vinstall.rules.known import applicable


def installed_build(distribution: InstalledDistribution, markers: Mapping[str, str]) -> Build:
    name, version = distribution.name, distribution.version
    entry = shipped_catalog().find(name, version, markers["platform_machine"])
    facts = distribution.facts()
    # A source build of the same version was made at another time, for another torch.
    is_release = entry and distribution.direct_url is None and facts.is_same_build(entry.facts)
    return Build(
        name,
        version,
        facts,
        requires=tuple(applicable(distribution.requires, markers)),
        uploaded=entry.uploaded if entry and is_release else None,
        installed=distribution,
        metadata=distribution.metadata,
    )


def installed_stack(distributions: Iterable[InstalledDistribution], markers: Mapping[str, str]) -> Stack:
    """A package that nothing else asks for, with any extra, counts as requested."""
    distributions = list(distributions)
    builds = [installed_build(distribution, markers) for distribution in distributions]
    mentioned = {name for d in distributions for name in d.metadata.required_names() if name != d.name}
    return Stack.of(replace(build, requested=build.name not in mentioned) for build in builds)


def built_here(installed: Iterable[InstalledDistribution]) -> Iterator[str]:
    """The extensions that vinstall compiled. Building one again for another torch needs no new consent."""
    for each in installed:
        if framework() in each.metadata.required_names() and any(
            path.endswith(BUILD_RECORD) for path in each.record()
        ):
            yield each.name
