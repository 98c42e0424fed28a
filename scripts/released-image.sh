#!/usr/bin/env bash
# Puts the last release's image and chart in the cache, for the upgrade test. Running it again does
# nothing. The programs are unoptimised, so that they can use the dependencies that the tests built.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=e2e/lab/env.sh
. e2e/lab/env.sh

# e2e/src/suite.rs has this too.
RELEASE=0bfcbb0
IMAGE=localhost/spoolship:$RELEASE
FOLDER=$SPOOLSHIP_CACHE/release-$RELEASE
BUILT=${CARGO_TARGET_DIR:-$SPOOLSHIP_CACHE/target}/debug

# Cargo would take one commit's crates for the other's in a shared build folder. So the release gets
# a folder of its own, with a copy of everything but this project's crates and programs.
copy_dependencies() (
  mkdir -p "$1"
  cd "$BUILT" 2>/dev/null || return 0
  find .fingerprint build deps -mindepth 1 -maxdepth 1 ! -name '*spoolship*' \
    \( -type d -o -name 'lib*' -o -name '*.d' \) -exec cp --archive --reflink=auto --parents --target-directory "$1" {} +
)

mkdir -p "$SPOOLSHIP_CACHE"
exec 9>"$FOLDER.lock"
flock 9
[ ! -e "$FOLDER/image.tar" ] || exit 0
if ! git cat-file -e "$RELEASE^{commit}" 2>/dev/null; then
  echo "The upgrade test builds commit $RELEASE, which this checkout lacks." \
    "Use a full clone, or run 'git fetch --unshallow' in a shallow one." >&2
  exit 1
fi
e2e/lab/install.sh image >&2

work=$(realpath "$FOLDER.work")
rm -rf "$work" "$FOLDER"
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/source" "$work/result"
git archive $RELEASE | tar --extract --touch --directory "$work/source"
copy_dependencies "$work/target/debug"
# --workspace gives the dependencies the features that they have in the tests.
CARGO_TARGET_DIR=$work/target CARGO_INCREMENTAL=0 cargo build --locked --manifest-path "$work/source/Cargo.toml" \
  --workspace --bin spoolship --bin spoolship-operator
strip "$work"/target/debug/spoolship{,-operator}

scripts/image-archive.sh "$work/source" "$work/target/debug" $IMAGE "$work/result/image.tar"
mv "$work/source/charts" "$work/result/"
mv "$work/result" "$FOLDER"
echo "Wrote $FOLDER ($IMAGE, $(du -m "$FOLDER/image.tar" | cut -f1) MiB)"
