"""The one reader of an environment's packages. It reads files, and imports nothing."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from vinstall.environment.records import RecordedFile, read_bytes, read_record, read_text, record_folders
from vinstall.index.urls import local_path
from vinstall.knowledge.catalog import shipped_catalog
from vinstall.knowledge.doctor import doctor_data
from vinstall.model.facts import WheelFacts, content_digest, is_code, is_library
from vinstall.model.metadata import Metadata, parse_metadata, requires_of_egg

_NOT_PACKAGES = ("build", "include", "third_party", "test", "tests", "node_modules", "__pycache__")


@dataclass(frozen=True, eq=False)
class InstalledDistribution:
    name: str
    """Normalised."""
    version: Version
    dist_info: Path
    metadata: Metadata = field(repr=False)
    link: Path | None = None
    """The `.egg-link` of `setup.py develop`."""

    @property
    def site(self) -> Path:
        return self.dist_info.parent

    @cached_property
    def root(self) -> Path:
        """The folder to which the paths of its modules are relative: `site`, or an editable install's project."""
        project = local_path(str(self.direct_url.get("url"))) if self.direct_url and self.editable else None
        if project is None:
            return self.site
        layouts = (project / "src", project / "python")
        return next((each for each in layouts if (each / self._top_level[0]).is_dir()), project)

    @property
    def requires(self) -> tuple[str, ...]:
        return self.metadata.requires

    @cached_property
    def installer(self) -> str:
        return read_text(self.dist_info / "INSTALLER").strip()

    @cached_property
    def direct_url(self) -> dict[str, Any] | None:
        """PEP 610's record, where it was installed from a URL or a path."""
        with suppress(ValueError):
            record = json.loads(read_text(self.dist_info / "direct_url.json"))
            return record if isinstance(record, dict) else None
        return None

    @property
    def archive_sha256(self) -> str | None:
        """Of the file behind `direct_url`, which installers write in two ways."""
        digest = re.search(r"sha256\W+([0-9a-f]{64})", str((self.direct_url or {}).get("archive_info")))
        return digest[1] if digest else None

    @property
    def editable(self) -> bool:
        details = (self.direct_url or {}).get("dir_info")
        return self.link is not None or (isinstance(details, dict) and bool(details.get("editable")))

    @cached_property
    def is_condas(self) -> bool:
        if self.installer or len(self.site.parents) < 3:
            return self.installer == "conda"
        known = doctor_data().conda.get(self.name)
        names = (known.name,) if known else (self.name, self.name.replace("-", "_"))
        records = self.site.parents[2] / "conda-meta"
        return any(any(records.glob(f"{name}-{self.version.base_version}*.json")) for name in names)

    @property
    def is_images(self) -> bool:
        """Whether it is a build that came with a vendor's image."""
        known = doctor_data().image.get(self.name)
        if known is None:
            return False
        in_image = known.variable in os.environ and self.version.is_prerelease
        return in_image or bool(re.search(known.label, self.version.local or ""))

    def record(self) -> dict[str, RecordedFile]:
        """The files that it installed, relative to `site`."""
        return self._record

    @cached_property
    def _record(self) -> dict[str, RecordedFile]:
        return read_record(self.dist_info)

    def facts(self) -> WheelFacts:
        """`files` is what it installed; `modules` is what lies at those paths now."""
        return self._facts

    @cached_property
    def _facts(self) -> WheelFacts:
        split_by_conda = (
            self.installer in ("", "conda") and self.name in doctor_data().conda and self.is_condas
        )
        if self.editable or split_by_conda or not (self.dist_info / "RECORD").is_file():
            return self._facts_from_folders()
        files = {
            path: content_digest(file.hash, file.size) if file.hash and file.size is not None else ""
            for path, file in self.record().items()
            if is_code(path) and not path.startswith("/") and (is_library(path) or not path.startswith("../"))
        }
        outline = WheelFacts(files)
        if shipped_catalog().can_skip(self.name, outline):
            return replace(outline, modules=())
        return self._with_modules(outline)

    def _facts_from_folders(self) -> WheelFacts:
        """For a package whose modules no RECORD lists: look through its import packages."""
        names = filter(str.isidentifier, self._top_level)
        files = {path: "" for name in names for path in _code_below(self.root, name)}
        split = doctor_data().conda.get(self.name)
        if not files or (split and not any(split.library in path for path in files)):
            return WheelFacts(all_files=False)
        # Without digests, a shared `__init__.py` would look like a clash.
        libraries = {path: "" for path in files if is_library(path)}
        return replace(self._with_modules(WheelFacts(files)), files=libraries)

    def _with_modules(self, outline: WheelFacts) -> WheelFacts:
        from vinstall.wheels.folder import read_modules

        return read_modules(self.root, outline)

    @property
    def _top_level(self) -> list[str]:
        return read_text(self.dist_info / "top_level.txt").splitlines() or [self.name.replace("-", "_")]


def _code_below(root: Path, name: str) -> Iterator[str]:
    yield from (path.name for pattern in (f"{name}.py", f"{name}.*so") for path in root.glob(pattern))
    for folder, subfolders, files in os.walk(root / name):
        subfolders[:] = [each for each in subfolders if each not in _NOT_PACKAGES]
        wanted = (file for file in files if is_library(file) or file in ("version.py", "__init__.py"))
        yield from (os.path.relpath(os.path.join(folder, file), root) for file in wanted)


def read_installed(site_dirs: Iterable[Path]) -> list[InstalledDistribution]:
    """The packages in these folders, sorted by name. Of two with one name, the one that Python finds first."""
    sites = list(site_dirs)
    places: list[tuple[Path, Path | None]] = [(site, None) for site in sites]
    for link in sorted(link for site in sites for link in site.glob("*.egg-link")):
        places += ((link.parent / line, link) for line in read_text(link).splitlines()[:1])
    found: dict[str, InstalledDistribution] = {}
    for folder, egg_link in places:
        for _, path in record_folders(folder):
            if distribution := _read_distribution(path, egg_link):
                found.setdefault(distribution.name, distribution)
    return [found[name] for name in sorted(found)]


def _read_distribution(path: Path, link: Path | None) -> InstalledDistribution | None:
    is_egg = path.suffix == ".egg-info"
    metadata = parse_metadata(
        read_bytes(path if path.is_file() else path / ("PKG-INFO" if is_egg else "METADATA"))
    )
    if is_egg and not metadata.requires:
        metadata = metadata._replace(requires=requires_of_egg(read_text(path / "requires.txt")))
    try:
        version = Version(metadata.version)
    except InvalidVersion:
        return None
    return InstalledDistribution(canonicalize_name(metadata.name), version, path, metadata, link)
