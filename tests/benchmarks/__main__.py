"""`python -m tests.benchmarks [topic ...]` prints a Markdown table for each topic."""

import sys
from importlib import import_module
from pathlib import Path

topics = [path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))]
for topic in sys.argv[1:] or topics:
    print(f"\n### {topic}\n\n| Work | Measured | Target | Detail |\n| --- | --- | --- | --- |", flush=True)
    for result in import_module(f"tests.benchmarks.bench_{topic}").measure():
        print(result.row(), flush=True)
