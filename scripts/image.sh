#!/usr/bin/env bash
# Builds target/image.tar. With --compile-only it stops once the programs are built.
set -euo pipefail
cd "$(dirname "$0")/.."

IMAGE=localhost/spoolship:dev
ARCHIVE=target/image.tar

e2e/lab/install.sh image >&2
cargo build --locked --release --package spoolship --package spoolship-operator --bin spoolship --bin spoolship-operator
[ "${1:-}" != --compile-only ] || exit 0
scripts/image-archive.sh "$PWD" "${CARGO_TARGET_DIR:-target}/release" $IMAGE $ARCHIVE
echo "Wrote $ARCHIVE ($IMAGE, $(du -m $ARCHIVE | cut -f1) MiB)"
