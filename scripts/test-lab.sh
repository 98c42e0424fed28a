#!/usr/bin/env bash
# Every test that needs root or a lab; `make test-lab` runs this, and it installs what they need.
# With ONLY=WORD it runs just the suite WORD, or the tests with WORD in their names, and their labs.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
# shellcheck source=scripts/steps.sh
. scripts/steps.sh

[ "$(id -u)" = 0 ] || { echo "The labs make namespaces and mount file systems, and so need root." >&2; exit 1; }

compile() {
  compile_tests && cargo build --locked --workspace --bin kubectl-spoolship
}

# lab NAME SUITE PATTERN: runs the suite's tests that match PATTERN, in a lab of that name.
lab() { LAB_NAME=$1 test_step "$@"; }

# These two keep a core busy, so they take turns.
disks_and_api_servers() {
  # test.sh runs `kills`.
  test_step disks disks '^(?!kills::)'
  lab api api_servers ''
}

build_images() {
  # The cluster suite must never pass on an image from older sources.
  rm -f target/image.tar
  has image image || return
  # Other labs are running by now, and their tests must not be starved.
  step image nice -n 19 scripts/image.sh
  step "released image" nice -n 19 scripts/released-image.sh
}

e2e/lab/install.sh build >&2 || exit 1
require_toolchain
in_background install_groups image lab
step compile compile || { summarise; exit 1; }
wait

in_background lab bare destinations ''
in_background disks_and_api_servers
if chosen_tests cluster '' >/dev/null; then build_images; fi
in_background lab test cluster '^(?!backlog::|lifecycle::)'
in_background lab backlog cluster '^backlog::'
in_background lab lifecycle cluster '^lifecycle::'
summarise
