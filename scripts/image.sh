#!/usr/bin/env bash
# Builds target/image.tar from the Dockerfile's last stage, with no Docker engine and no registry.
set -euo pipefail
cd "$(dirname "$0")/.."

IMAGE=localhost/spoolship:dev
ARCHIVE=target/image.tar

e2e/lab/install.sh image >&2
cargo build --locked --release --package spoolship --package spoolship-operator --bin spoolship --bin spoolship-operator

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/build" "$work/context"
scripts/image-rootfs.sh "${CARGO_TARGET_DIR:-target}/release" "$work/build/rootfs"

# A store of its own leaves the user's images alone, and vfs works on any file system.
buildah=(buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs)
"${buildah[@]}" build --quiet --pull-never --isolation chroot --build-context build="$work/build" \
  --file Dockerfile --tag $IMAGE "$work/context" >/dev/null
"${buildah[@]}" push --quiet $IMAGE "docker-archive:$work/image.tar:$IMAGE"
mkdir -p target
mv "$work/image.tar" $ARCHIVE
echo "Wrote $ARCHIVE ($IMAGE, $(du -m $ARCHIVE | cut -f1) MiB)"
