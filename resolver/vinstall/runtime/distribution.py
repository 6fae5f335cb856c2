"""The generated distribution, which prepares for packages as they are imported."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import msgspec

from vinstall.index.cache import remembered
from vinstall.knowledge.runtime import RUNTIME, runtime_needs
from vinstall.model.stack import Build, Stack
from vinstall.model.target import Target
from vinstall.runtime.compiler import compiler_need, compiling, has_own_nvcc, system_toolkit
from vinstall.runtime.libraries import import_names, preloads
from vinstall.runtime.wheelfile import Member, dist_info

PACKAGE = "_vinstall_runtime"
FROM_WHEELS, FROM_GENERATED = "wheels", "generated"
_PAYLOAD = Path(__file__).with_name("payload")
# Importing even an empty module would add a sixth to Python's start where no bytecode can be written.
_START_LINE = (
    "import sys; sys.meta_path.insert(0, type('VinstallRuntime', (), {'find_spec': staticmethod("
    f"lambda name, path=None, target=None: __import__('{PACKAGE}').Watcher.find_spec(name) "
    "if name in {NAMES} else None)}))\n"
)
_TAG = "py3-none-any"


class Needs(msgspec.Struct):
    """The distribution's `needs.json`."""

    libraries: dict[str, list[tuple[str, ...]]] = {}
    """Each Python module, with the libraries to load before it. Each is listed after the files that it links."""
    compilers: list[str] = []
    """The Python modules that look for a toolkit."""
    cuda_major: int | None = None
    nvcc: str = ""
    """`FROM_WHEELS`, `FROM_GENERATED`, or the folder of the system's toolkit."""
    format: int = 1

    def __bool__(self) -> bool:
        return bool(self.libraries or self.compilers)


def needs_of(stack: Stack, targets: Sequence[Target], toolkit_home: str | None = None) -> Needs:
    """What to prepare for this stack. `toolkit_home` names a fitting toolkit that the host will have."""
    needs = Needs(remembered("preloads-1", stack.origin, lambda: _libraries(stack)))
    if need := compiler_need(stack, targets):
        names = {name for b, entry in compiling(stack).items() for name in entry.imports or import_names(b)}
        needs.compilers = sorted(names.union(runtime_needs().toolkit.also_for))
        needs.cuda_major = need.wanted.major
        elsewhere = toolkit_home or system_toolkit(need, targets) or FROM_GENERATED
        needs.nvcc = FROM_WHEELS if has_own_nvcc(stack, need) else elsewhere
    return needs


def _libraries(stack: Stack) -> dict[str, list[tuple[str, ...]]]:
    libraries: dict[str, set[tuple[str, ...]]] = {}
    for preload in preloads(stack):
        for name in preload.imports:
            libraries.setdefault(name, set()).add(preload.paths)
    return {name: sorted(paths) for name, paths in sorted(libraries.items())}


def installed_needs(build: Build | None) -> Needs:
    """What an installed copy of the distribution prepares. Nothing, where it is absent or damaged."""
    try:
        if build and build.installed:
            return msgspec.json.decode(
                (build.installed.site / PACKAGE / "needs.json").read_bytes(), type=Needs
            )
    except (OSError, msgspec.DecodeError):
        pass
    return Needs()


def is_made_for(build: Build, needs: Needs) -> bool:
    """Whether this build of the distribution, by any release of vinstall, prepares for these needs."""
    return (build.version.local or "").startswith(_label(needs))


def _label(needs: Needs) -> str:
    return "h" + hashlib.sha256(msgspec.json.encode(needs)).hexdigest()[:8]


def wheel_of(needs: Needs) -> tuple[str, str, list[Member]]:
    """The version, file name and members of the wheel. The version follows from the content."""
    watched = ascii(sorted({*needs.libraries, *needs.compilers}))[1:-1]
    starter = (_PAYLOAD / "__init__.py").read_text(encoding="utf-8").replace('{""}', f"{{{watched}}}")
    members = [
        Member(f"{PACKAGE}/__init__.py", starter.encode()),
        Member(f"{PACKAGE}/reach.py", (_PAYLOAD / "reach.py").read_bytes()),
        Member(f"{PACKAGE}/needs.json", json.dumps(msgspec.to_builtins(needs), indent=1).encode()),
        Member(f"{RUNTIME}.pth", _START_LINE.replace("NAMES", watched).encode()),
        # From Python 3.15 this file takes the place of that line (PEP 829).
        Member(f"{RUNTIME}.start", f"{PACKAGE}:start\n".encode()),
    ]
    version = (
        f"1+{_label(needs)}.h{hashlib.sha256(b''.join(each.content for each in members)).hexdigest()[:6]}"
    )
    summary = "Written by vinstall: puts CUDA's libraries and compiler within reach of this environment"
    filename = f"{RUNTIME.replace('-', '_')}-{version}-{_TAG}.whl"
    return version, filename, members + dist_info(RUNTIME, version, _TAG, summary)
