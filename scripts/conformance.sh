#!/usr/bin/env bash
# Runs Kubernetes' own tests on a real node of the lab and with every pod offloaded, and compares the two.
# It takes a directory with e2e.test, ginkgo and images.tar, or else builds one. See docs/conformance.md.
set -euo pipefail
[[ $# -le 1 ]] || { echo "usage: $0 [DIRECTORY]" >&2; exit 2; }
upstream=$(realpath -m "${1:-${HOLDFAST_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/holdfast}/upstream}")
cd "$(dirname "$0")/.."
[[ $# == 1 ]] || scripts/upstream-build.sh "$upstream"
HOLDFAST_UPSTREAM=$upstream GOGC=300 cargo test --locked --test e2e conformance:: -- --ignored --nocapture
