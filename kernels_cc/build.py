"""Compiles the native libraries: `python kernels_cc/build.py [summary] [text] [op]`.

They need a C++17 compiler and nothing else: no Python headers and no TensorFlow. `CXX` names the compiler and
`CXXFLAGS` adds flags. Every file gets the same flags, so that a library runs on any processor of its
architecture; code for a wider instruction set asks for it with a target attribute.
"""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
PACKAGE_FOLDER = "tfnb/stats/lib"
IN_TREE = SOURCES.parent / PACKAGE_FOLDER

# The folders that each library is compiled from. The op formats and hashes with the same code as `text`.
LIBRARIES = {"summary": ("summary",), "text": ("text",), "op": ("op", "text")}

# A fused multiply-add rounds once where the reference arithmetic rounds twice, hence no contraction.
FLAGS = ("-std=c++17", "-O3", "-ffp-contract=off", "-fPIC", "-pthread", "-Wall", "-Wextra")


class BuildError(Exception):
    """There is no compiler, or it failed."""


def compiler() -> list[str]:
    """The command that runs the C++ compiler."""
    if command := shlex.split(os.environ.get("CXX", "")):
        return command
    for name in ("c++", "g++", "clang++"):
        if shutil.which(name):
            return [name]
    raise BuildError("No C++ compiler found. Install g++ or clang++, or name one in CXX.")


def files(name: str, *patterns: str) -> list[Path]:
    """The source files of a library that match any of the patterns."""
    folders = [SOURCES / folder for folder in LIBRARIES[name]]
    return sorted(path for folder in folders for pattern in patterns for path in folder.glob(pattern))


def compile_to(target: Path, sources: Sequence[Path], flags: Sequence[str]) -> None:
    """Compile and link. The target appears whole or not at all, as other processes may be loading it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        output = Path(scratch, target.name)
        extra = shlex.split(os.environ.get("CXXFLAGS", ""))
        command = [*compiler(), *FLAGS, *extra, f"-I{SOURCES}", *map(str, sources), *flags, "-o", str(output)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise BuildError(f"Cannot run the compiler {command[0]}: {error.strerror}.") from error
        if done.returncode or not output.exists():
            raise BuildError(f"{command[0]} could not build {target.name}.\n{done.stderr}")
        sys.stderr.write(done.stderr)
        output.replace(target)


def build(name: str, folder: Path = IN_TREE) -> Path:
    """Bring one library in `folder` up to date, and give its path."""
    target = folder / f"libtfnb_{name}.so"
    newest = max(path.stat().st_mtime_ns for path in [Path(__file__), *files(name, "**/*")])
    if not target.exists() or target.stat().st_mtime_ns < newest:
        compile_to(target, files(name, "*.cc"), ["-shared", "-ldl"])
    return target


def build_all(names: Iterable[str], folder: Path = IN_TREE) -> tuple[list[Path], list[BuildError]]:
    """Build libraries side by side. Gives those that were built, and the errors of the others."""
    built, errors = [], []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for future in [pool.submit(build, name, folder) for name in names]:
            try:
                built.append(future.result())
            except BuildError as error:
                errors.append(error)
    return built, errors


def main() -> int:
    parser = argparse.ArgumentParser(description="Compile those of the native libraries that are stale.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(LIBRARIES)} (default: all)")
    names = parser.parse_args().names or list(LIBRARIES)
    if unknown := [name for name in names if name not in LIBRARIES]:
        parser.error(f"no library is named {unknown[0]}; choose from {', '.join(LIBRARIES)}")
    _, errors = build_all(names)
    for message in dict.fromkeys(map(str, errors)):
        print(message, file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
