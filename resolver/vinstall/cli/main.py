"""Pick the command, run it, and turn every failure into a message and an exit code."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from vinstall import __version__
from vinstall.errors import InputError, UnfinishedError, VinstallError, expected_errors

if TYPE_CHECKING:
    from vinstall.output.console import Console

# Each names a module of this package with `configure(parser)` and `run(args, console) -> int`.
COMMANDS = {
    "install": "plan, write constraints.txt, install and verify (the default)",
    "plan": "plan, write constraints.txt and print the pip and uv commands",
    "check": "judge what an installer that knows nothing of GPUs would pick",
    "doctor": "diagnose or repair an environment, or diagnose a pasted report",
    "probe": "describe this machine; --json gives a machine file",
    "inspect": "show what a wheel's binaries hold and need",
    "hook": "make plain pip and uv obey the guard",
    "matrix": "the newest fitting release for each GPU generation and driver branch",
    "download": "fetch a plan's wheels for an offline host",
    "cache": "show or empty the cache",
}
# Other tools' commands. Each is also a name on PyPI, so it cannot become a command here.
_NOT_COMMANDS = {
    **dict.fromkeys(("update", "upgrade"), "vinstall -U"),
    **dict.fromkeys(("uninstall", "remove"), "vinstall --remove NAME"),
    "sync": "vinstall",
    "add": "vinstall NAME",
    "lock": "vinstall plan --format pylock",
}
_COMMON_FLAGS = ("--json", "-q", "--quiet", "-v", "--verbose")
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"See `{self.prog} --help`.")


def _overview() -> str:
    commands = "\n".join(f"  {name:<9} {summary}" for name, summary in COMMANDS.items())
    return f"""\
usage: vinstall [COMMAND] REQ... [options]

Install GPU packages that can run on the machine: one CUDA flavor, kernels for the GPU, a matching torch.

commands:
{commands}

examples:
  vinstall vllm                                         install the newest vLLM that runs here
  vinstall plan vllm --gpu "RTX 3090" --driver 550.78   plan for another machine
  vinstall                                              install this folder's project
  vinstall doctor                                       explain why this environment fails

`vinstall COMMAND --help` lists a command's options. `vinstall --version` shows the catalog's age.
`vinstall --completion bash` (or zsh, or fish) prints a script for the shell to evaluate."""


def _version() -> str:
    from vinstall.knowledge.catalog import shipped_catalog

    return f"vinstall {__version__} ({shipped_catalog().describe_age()})"


def _split_command(argv: Sequence[str]) -> tuple[str, list[str]]:
    for position, word in enumerate(argv):
        if word in COMMANDS:
            return word, [*argv[:position], *argv[position + 1 :]]
        if word not in _COMMON_FLAGS:
            break
    return "install", list(argv)


def _parser(command: str) -> argparse.ArgumentParser:
    parser = _Parser(prog=f"vinstall {command}", description=COMMANDS[command], allow_abbrev=False)
    import_module(f"vinstall.cli.{command}").configure(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only errors and warnings")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every note, and tracebacks")
    return parser


def _check_first_word(words: Sequence[str], console: Console) -> None:
    """With no command named, the words are packages. Some of them were more likely meant as commands."""
    if misplaced := next(filter(COMMANDS.__contains__, words), None):
        raise InputError(
            f"`{misplaced}` is a command, and has to come first",
            f"Write `vinstall {misplaced} ...`. To install a package of that name: `vinstall install {misplaced}`.",
        )
    if words and (meant := _NOT_COMMANDS.get(words[0])):
        console.tell(
            f"vinstall: `{words[0]}` is no command, so it is taken as a package. Did you mean `{meant}`?"
        )
        if console.can_ask and not console.confirm(f"Install the package `{words[0]}`?"):
            raise InputError("nothing was installed", f"Run `{meant}`, or `vinstall install {words[0]}`.")


def _dispatch(argv: Sequence[str], console: Console) -> int:
    if argv and argv[0] == "--completion":
        from vinstall.cli.completion import script

        print(script(" ".join(argv[1:]), {command: _parser(command) for command in COMMANDS}))
        return 0
    command, rest = _split_command(argv)
    wrapped: list[str] = []
    if command == "hook" and "--" in rest:
        rest, wrapped = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    console.as_json = "--json" in rest
    parser = _parser(command)
    args, unknown = parser.parse_known_intermixed_args(rest)
    if unknown:
        from vinstall.cli.foreign_flags import refuse_unsupported

        refuse_unsupported(unknown)
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    args.command = wrapped
    if len(rest) == len(argv):
        _check_first_word(args.requirements, console)
    console.as_json, console.quiet, console.verbose = args.json, args.quiet, args.verbose
    code: int = import_module(f"vinstall.cli.{command}").run(args, console)
    sys.stdout.flush()
    return code


def _report(error: VinstallError, code: int, console: Console) -> int:
    if console.verbose:
        import traceback

        console.tell(traceback.format_exc())
    console.tell(f"vinstall: {error.message}")
    if error.hint:
        console.tell(f"  {error.hint}")
    details = {"message": error.message, "hint": error.hint, "exit_code": code}
    with suppress(OSError):
        console.json(False, {"error": details, "findings": [finding.to_json() for finding in error.findings]})
    return code


def main(argv: Sequence[str]) -> int:
    if argv and argv[0] in ("-h", "--help"):
        print(_overview())
        return 0
    if argv and argv[0] in ("-V", "--version"):
        print(_version())
        return 0

    from vinstall.output.console import Console

    console = Console()
    try:
        with expected_errors():
            return _dispatch(argv, console)
    except VinstallError as error:
        if isinstance(error.__cause__, BrokenPipeError):
            return error.exit_code
        return _report(error, error.exit_code, console)
    except KeyboardInterrupt as interrupt:
        # Code that was changing something raises it again with the state that it left.
        return _report(VinstallError("interrupted", str(interrupt)), _INTERRUPTED, console)


def _open_closed_streams() -> None:
    """A closed stream acts as /dev/null. Left free, its number would go to the next file that is opened."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))


def _leave_ascii_locale() -> None:
    """In it, neither vinstall nor pip can name a file that a URL or a UTF-8 file points to."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, command, {**os.environ, "PYTHONUTF8": "1"})


def run() -> NoReturn:
    """The process's entry point."""
    _open_closed_streams()
    _leave_ascii_locale()
    # A plan makes millions of objects and almost no cycles, so frequent collections only cost time.
    gc.set_threshold(500_000)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = main(sys.argv[1:])
    except BrokenPipeError:
        code = UnfinishedError.exit_code
    except SystemExit as exit_request:
        code = int(exit_request.code or 0)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    # Prefetches that nobody needs any more may still wait on the network; do not join their threads.
    os._exit(code)
