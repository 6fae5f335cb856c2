"""How bug reports name packages and machines, from `constraints/reports.toml`, which describes the fields."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct
from packaging.utils import canonicalize_name

from vinstall.knowledge.tables import typed_table


class Harmless(Struct, frozen=True):
    before: tuple[str, ...]
    went_on: str
    libraries: str


class Tracebacks(Struct, frozen=True):
    passing: str
    speakers: str
    gpu_words: str


class Statement(Struct, frozen=True):
    kind: Literal["field", "log"]
    lead: str
    name: str = ""


class Program(Struct, frozen=True):
    marks: str
    fronts: tuple[str, ...] = ()


class SystemLibrary(Struct, frozen=True):
    sonames: str
    cause: str
    package: str = ""
    collides: str = ""
    tried_by: str = ""


class OldBuild(Struct, frozen=True):
    package: str
    releases: str
    cuda: str
    cudnn: str = ""
    on_windows: bool = True


class ReportKnowledge(Struct, frozen=True, forbid_unknown_fields=True):
    server: str
    what_to_paste: str
    suspects: tuple[str, ...]
    stack_names: str
    well_known: frozenset[str]
    of_some_pythons: frozenset[str]
    linux_only: str
    compiled: str
    placeholders: str
    conda_channels: str
    checks_gpu_itself: tuple[str, ...]
    programs: dict[str, Program]
    first_releases: dict[str, str]
    last_with_old_abi: dict[str, str]
    old_builds: tuple[OldBuild, ...]
    gpu_floors: dict[str, str]
    system_programs: dict[str, str]
    owners: dict[str, str]
    misnamed: dict[str, str]
    only_in_git: dict[str, str]
    aliases: dict[str, str]
    imports: dict[str, str]
    shared_modules: dict[str, tuple[str, str]]
    symbols: dict[str, str]
    system_libraries: tuple[SystemLibrary, ...]
    harmless: Harmless
    tracebacks: Tracebacks
    statements: tuple[Statement, ...]
    fields: dict[Literal["firm", "hints", "in_sentences"], tuple[tuple[str, str], ...]]


def report_knowledge() -> ReportKnowledge:
    return typed_table("reports", ReportKnowledge)


def package_of_import(name: str) -> str:
    """The normalised name of the package behind an import name."""
    return report_knowledge().imports.get(name) or canonicalize_name(name)
