#!/usr/bin/env bash
# The long form of the durability tests, on release builds; `make soak` runs this.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=e2e/lab/env.sh
. e2e/lab/env.sh

[ "$(id -u)" = 0 ] || { echo "The soak mounts file systems, and so needs root." >&2; exit 1; }
e2e/lab/install.sh lab

# Even an interrupted run must not leave 10 GiB behind.
TMPDIR=$(mktemp -d "${TMPDIR:-/var/tmp}/spoolship-soak-XXXXXX")
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
chmod 755 "$TMPDIR"

step() {
  printf '\n== %s\n' "$*"
  "$@"
}

# Under CI=true a suite fails rather than skips.
soak() { step env SPOOLSHIP_SOAK=1 CI=true cargo test --locked --release "$@"; }

soak -p spoolship-spool --test spool -- --nocapture
step scripts/check-syncs.sh
soak -p spoolship --bin spoolship model::
soak --workspace --test disks
soak --workspace --test destinations soak::
echo "The soak passed in $((SECONDS / 60))m$((SECONDS % 60))s."
