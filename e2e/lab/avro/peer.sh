#!/usr/bin/env bash
# Runs peer.py with the cached Python and its packages.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=e2e/lab/env.sh
. "$here/../env.sh"
no_proxy='*' NO_PROXY='*' exec "$AVRO_DIR/bin/python" -Bs "$here/peer.py" "$@"
