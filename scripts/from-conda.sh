#!/bin/sh
# Copied to .venv/bin/NAME, this runs NAME from .venv/conda/NAME. Renode needs these variables.
CONDA_PREFIX=$(cd "$(dirname "$0")/../conda/${0##*/}" && pwd)
export CONDA_PREFIX DOTNET_ROOT="$CONDA_PREFIX/lib/dotnet" DOTNET_LTTNG=0
exec "$CONDA_PREFIX/bin/${0##*/}" "$@"
