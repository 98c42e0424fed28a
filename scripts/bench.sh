#!/usr/bin/env bash
# The benchmark, on release builds; `make bench` runs this. `bench.sh --help` lists its arguments.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=e2e/lab/env.sh
. e2e/lab/env.sh

[ "$(id -u)" = 0 ] || { echo "The benchmark makes network namespaces, and so needs root." >&2; exit 1; }
e2e/lab/install.sh build bench
export LAB_NAME=${LAB_NAME:-bench}
# Unlike `cargo run`, --workspace gives the dependencies the features of the agent's build, and so one build.
cargo build --locked --release --workspace --bin bench
CARGO_MANIFEST_DIR=$PWD/e2e exec "${CARGO_TARGET_DIR:-target}/release/bench" "$@"
