"""Whether NVIDIA's libraries have the symbols that modules import from them, each other included."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from vinstall.knowledge.libraries import cuda_library, is_only_tried
from vinstall.model.actions import Action
from vinstall.model.facts import Module, Need, WheelFacts
from vinstall.model.findings import Finding
from vinstall.model.stack import Build
from vinstall.rules.case import Case
from vinstall.rules.flavor import library_major, links_torch


def library_symbols(case: Case, build: Build, module: Module) -> Iterator[Finding]:
    """A finding for each linked library whose wheel in the stack is known to lack a symbol."""
    is_library = bool(library_major(build))
    is_central = not is_library and (case.stack.stands_alone(build) or links_torch(module))
    for need in module.needs:
        holder = case.library_wheels.get(need.soname) if need.symbols and need.reach == "linked" else None
        if (
            not (holder and holder.facts and build.facts and need.provider)
            or need.soname in build.facts.libraries
        ):
            continue
        missing = _missing(need, holder.facts)
        if not need.versions:
            # Symbols without a version are told by their prefix, which another library may share.
            missing = tuple(s for s in missing if case.knowledge.catalog.ever_exported(need.provider, s))
        if missing and (library := cuda_library(need.soname)):
            # Elsewhere, a module for NCCL or NVSHMEM serves one feature, which most programs never load.
            matters = is_central or (
                (is_library or module.holds_gpu_code) and not is_only_tried(library.stem)
            )
            more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
            yield Finding(
                "abi-mismatch",
                "error" if matters else "note",
                f"{build} does not load with {holder}: {module.filename} needs {missing[0]}{more}, "
                f"which this {need.soname} lacks.",
                holder.name,
                f"Use a newer {holder.name}, or an older {build.name}.",
                subjects=missing,
                others=(build.name,),
                actions=(Action("pin", holder.name, f">{holder.version}"),),
            )


@lru_cache(maxsize=4096)
def _missing(need: Need, holder: WheelFacts) -> tuple[str, ...]:
    exports = holder.exports.get(need.provider or "")
    return tuple(symbol for symbol in need.symbols or () if exports is not None and symbol not in exports)
