#!/usr/bin/env bash
# Runs the usual tests or, with --slow, the rest. Together they are those of `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."

# With these, two cores would need more than half an hour. The how-to pages' test covers the main path of most.
slow=(
  moves::a_database_under_load order::installed order::gangs peering::several peering::leftovers platforms::
  tenant::sleep machines::disks machines::gce the_demo_of_machines a_newer_home_works each_of_150_pods
  machines::ec2 started_by_hand_is_unpeered local::drain the_quick_start peering::two_owners
  peering::installed tenant::two_tenants
)
case ${1:-} in
--slow) exec cargo test --locked --test e2e -- "${slow[@]}" ;;
"") echo "left for scripts/test.sh --slow: ${slow[*]}" ;;
*) echo "usage: $0 [--slow]" >&2 && exit 2 ;;
esac

simulated=$(mktemp)
trap 'jobs -p | xargs -r kill 2>/dev/null || true; rm -f "$simulated"' EXIT

cargo test --locked --no-run
# Built now, it takes no time from the tests beside the upgrade's, which fails by itself without it.
scripts/released.sh || true

# Simulated time cannot run out, so the simulator makes do with the CPU that the clusters leave.
# Targets are chosen, not packages: other packages would mean other features, and another build.
nice -n 19 cargo test --locked --test sim -- --skip contract:: >"$simulated" 2>&1 &
simulator=$!

others=(--lib --bins)
for root in crates/*/tests/*.rs crates/*/tests/*/main.rs; do
  target=$(basename "${root%/main.rs}" .rs)
  [[ $target == sim ]] || others+=(--test "$target")
done
cargo test --locked --doc
cargo test --locked --test sim contract::
# It allows no request to fail, so it has the machine to itself.
alone=network::pods_reach_each_other_after_only_peer_and_offload
cargo test --locked --test e2e -- --exact "$alone"
cargo test --locked "${others[@]}" -- --skip "$alone" "${slow[@]/#/--skip=}"

verdict=0
wait "$simulator" || verdict=$?
cat "$simulated"
exit "$verdict"
