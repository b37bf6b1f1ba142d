#!/bin/sh
# Installs pmdg without extras, from a wheel and from a git URL, and runs the demo from a read-only package.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export XDG_CACHE_HOME="$scratch/cache" PMDG_CACHE="$scratch/cache/pmdg"
export HF_HOME="${HF_HOME:-$HOME/.cache/huggingface}" PIP_CACHE_DIR="${PIP_CACHE_DIR:-$HOME/.cache/pip}"

"${PYTHON:-python3}" -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"
# Root writes anywhere, unless it gives up that capability.
unprivileged=$([ "$(id -u)" != 0 ] || echo setpriv --bounding-set=-dac_override)

for origin in wheels/pmdg-*.whl "git+file://$checkout"; do
    venv/bin/pip install --quiet "$origin"
    package=$(venv/bin/python -c 'import pmdg; print(pmdg.__path__[0])')
    chmod -R a-w "$package"
    if $unprivileged touch "$package/written" 2>/dev/null; then echo "$package is still writable." && exit 1; fi

    $unprivileged venv/bin/pmdg demo --out demo
    $unprivileged venv/bin/pmdg list recipes | grep robust
    $unprivileged venv/bin/pmdg export demo/pmdg --out model.onnx 2>&1 | grep 'pip install onnx'

    chmod -R u+w "$package"
    venv/bin/pip uninstall --quiet --yes pmdg
    rm -r demo cache
    echo "Installed from $origin, the demo runs."
done
