#!/usr/bin/env bash
# Prints the path of the last release's binary, which the upgrade test starts from. The first run builds it from
# git's history, beside the tests' own build so that few dependencies are compiled again, and keeps it in the lab's cache.
set -euo pipefail
commit=92f67e384ebdf7f0e813c8aabb5608f947006aaa
cd "$(dirname "$0")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
work=$target/released-$commit
binary=$(realpath -m "${HOLDFAST_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/holdfast}")/released-$commit/holdfast

if [[ ! -x $binary ]]; then
  git cat-file -e "$commit^{commit}" ||
    { echo "this clone lacks commit $commit; run git fetch --unshallow, or set HOLDFAST_RELEASED" >&2; exit 1; }
  rm -rf "$work"
  # Cargo tells packages apart by their paths in the workspace, so these lie one level deeper than today's.
  mkdir -p "$work/tree"
  git archive "$commit" | tar --extract --directory "$work/tree"
  mv "$work/tree/Cargo.lock" "$work"
  sed -e 's|"crates/|"tree/crates/|' -e '/^\[profile/,$d' "$work/tree/Cargo.toml" >"$work/Cargo.toml"
  # Dependencies are shared only under today's profiles.
  sed -e '/^\[profile/,$!d' -e '/^holdfast-.*opt-level/d' Cargo.toml >>"$work/Cargo.toml"
  rm "$work/tree/Cargo.toml"
  sed -i 's|= "holdfast"$|= "holdfast-released"|' "$work/tree/crates/holdfast/Cargo.toml"
  # Asking for an example gives the dependencies the features that they have in the tests.
  mkdir "$work/tree/crates/fence/examples"
  echo 'fn main() {}' >"$work/tree/crates/fence/examples/nothing.rs"
  "${CARGO:-cargo}" build --locked --manifest-path "$work/Cargo.toml" --target-dir "$target" \
    --workspace --bin holdfast-released --example nothing >&2
  # The cache may be on another disk, and must never hold half a binary.
  install -D "$target/debug/holdfast-released" "$binary.$$"
  mv "$binary.$$" "$binary"
  rm -rf "$work" "$target/debug/holdfast-released"
fi
echo "$binary"
