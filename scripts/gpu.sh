#!/bin/sh
# The GPU tests and the whole-run benchmark, with no network. It needs pmdg[dev,bench] in $PYTHON's environment.
set -u
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
export HF_HUB_OFFLINE=1

"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no CUDA GPU.")' || exit
status=0
"$python" -m pytest --quiet tests/training/test_gpu.py || status=1
"$python" benchmarks/goals.py whole-run "$@" || status=1
exit $status
