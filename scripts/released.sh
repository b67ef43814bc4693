#!/usr/bin/env bash
# Prints the path of the last release's binary, which the upgrade test starts from. The first run builds it from
# git's history, beside the tests' own build so that no dependency is compiled again.
set -euo pipefail
commit=92f67e384ebdf7f0e813c8aabb5608f947006aaa
cd "$(dirname "$0")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
work=$target/released-$commit
binary=$work/holdfast

if [[ ! -x $binary ]]; then
  git cat-file -e "$commit^{commit}" ||
    { echo "this clone lacks commit $commit; run git fetch --unshallow, or set HOLDFAST_RELEASED" >&2; exit 1; }
  rm -rf "$work"
  # Cargo tells packages apart by their paths in the workspace, so these lie one level deeper than today's.
  mkdir -p "$work/tree"
  git archive "$commit" | tar --extract --directory "$work/tree"
  mv "$work/tree/Cargo.lock" "$work"
  sed -e 's|"crates/|"tree/crates/|' -e '/^holdfast-.*opt-level/d' "$work/tree/Cargo.toml" >"$work/Cargo.toml"
  rm "$work/tree/Cargo.toml"
  sed -i 's|= "holdfast"$|= "holdfast-released"|' "$work/tree/crates/holdfast/Cargo.toml"
  # Asking for an example gives the dependencies the features that they have in the tests.
  mkdir "$work/tree/crates/fence/examples"
  echo 'fn main() {}' >"$work/tree/crates/fence/examples/nothing.rs"
  "${CARGO:-cargo}" build --locked --manifest-path "$work/Cargo.toml" --target-dir "$target" \
    --workspace --bin holdfast-released --example nothing >&2
  mv "$target/debug/holdfast-released" "$binary"
  rm -rf "$work/tree" "$work"/Cargo.*
fi
echo "$binary"
