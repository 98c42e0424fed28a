#!/usr/bin/env bash
# The lints, and every test that needs no root or lab; `make test` runs this. It installs only into
# the cache. With ONLY=WORD it runs just the suite WORD, or the tests with WORD in their names.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
# shellcheck source=scripts/steps.sh
. scripts/steps.sh

checksums() { find charts docs examples -type f -exec sha256sum {} + | sort; }

check_generated() {
  local before
  before=$(checksums)
  cargo run --locked --quiet --example crdgen || return
  diff <(echo "$before") <(checksums) && return
  echo "These generated files were stale. They are now rewritten: commit them." >&2
  return 1
}

check_go() (
  for module in e2e/lab/lumber e2e/lab/rabbitmq/client; do
    (cd "$module" && ! gofmt -l . | grep . && CGO_ENABLED=0 go vet .) || exit
  done
  # Vetting the Collector would download and compile all of it.
  ! gofmt -l e2e/bench/otelcol | grep .
)

check_python() {
  "$RUFF_DIR/bin/ruff" check --no-cache e2e && "$RUFF_DIR/bin/ruff" format --no-cache --check e2e
}

lints() {
  local scripts
  step rustfmt cargo fmt --all --check
  step links scripts/check-links.sh
  if has linters "shellcheck, ruff and helm lint"; then
    mapfile -t scripts < <(find . -name target -prune -o -name '*.sh' -print)
    step shellcheck shellcheck --external-sources .ci/run "${scripts[@]}"
    step ruff check_python
    step "helm lint" scripts/check-chart.sh lint
  fi
  if has linters "alert rules" && has promtool "alert rules"; then
    step "alert rules" scripts/check-chart.sh alerts
  fi
  if command -v go >/dev/null; then step "gofmt and go vet" check_go; else skip "gofmt and go vet" "needs Go"; fi
}

# These take turns at Cargo's lock.
cargo_steps() {
  step demo make --no-print-directory demo
  step "doc tests" cargo test --locked --quiet --workspace --doc
  step clippy nice cargo clippy --locked --workspace --all-targets -- -D warnings
}

start_tests() {
  local suite pattern threads
  for suite in $(suites); do
    pattern='' threads=$(nproc)
    case $suite in
      # test-lab.sh runs these, and the rest of `disks`.
      api_servers | cluster | destinations) continue ;;
      disks) pattern='^kills::' ;;
      # Its tests wait for agents about half of the time.
      agent) threads=$((threads * 3)) ;;
      spoolship-operator) has lua "the test of Argo CD's health check" || pattern='^(?!status::tests::argo::)' ;;
    esac
    in_background test_step "$suite" "$suite" "$pattern" --test-threads "${RUST_TEST_THREADS:-$threads}"
  done
}

require_toolchain
in_background install_groups lua linters promtool
step compile compile_tests || { summarise; exit 1; }
wait
if [ -z "$ONLY" ]; then
  # The generator rewrites files that the other steps read, so it runs before them.
  step "generated files" check_generated
  in_background lints
  in_background cargo_steps
fi
start_tests
summarise
