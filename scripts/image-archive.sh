#!/usr/bin/env bash
# Wraps built programs in the Dockerfile's last stage, with no Docker engine and no registry.
#
#   image-archive.sh SOURCE_FOLDER FOLDER_WITH_THE_PROGRAMS IMAGE ARCHIVE
set -euo pipefail
[ $# = 4 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
source=$1 programs=$2 image=$3 archive=$4

"$(dirname "$0")/../e2e/lab/install.sh" image >&2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/build" "$work/context"
"$source/scripts/image-rootfs.sh" "$programs" "$work/build/rootfs"

# A store of its own leaves the user's images alone, and vfs works on any file system.
buildah=(buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs)
"${buildah[@]}" build --quiet --pull-never --isolation chroot --build-context build="$work/build" \
  --file "$source/Dockerfile" --tag "$image" "$work/context" >/dev/null
"${buildah[@]}" push --quiet "$image" "docker-archive:$work/image.tar:$image"
mkdir -p "$(dirname "$archive")"
mv "$work/image.tar" "$archive"
