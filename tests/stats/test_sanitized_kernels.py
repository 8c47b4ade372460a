"""Runs the tests of the compiled loops again, under the address and undefined-behaviour sanitizers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kernels_cc import build

SUITE = [Path(__file__).with_name(f"test_{topic}.py") for topic in ("statistics", "binning", "sketches")]
FLAGS = ["-Og", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def test_the_kernels_pass_their_tests_under_sanitizers(compiler, tmp_path):
    # Python itself is not instrumented, so the runtime has to be loaded ahead of it.
    runtimes = [
        subprocess.check_output([*compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    if "clang" in subprocess.check_output([*compiler, "--version"], text=True):
        pytest.skip("This needs GCC's sanitizer runtime.")
    library = tmp_path / "libtfnb_summary.so"
    build.compile_to(library, build.files("summary", "*.cc"), [*FLAGS, "-shared"])
    environment = {
        **os.environ,
        "TFNB_TESTED_LIBRARY": str(library),
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=16:malloc_context_size=0",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    # The two that are left out take long, and reach no code that the others miss.
    chosen = "(portable or avx2 or avx512) and not beyond_2_to_the_24 and not zooming"
    command = [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider", "-k", chosen, *SUITE]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
