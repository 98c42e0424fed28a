#!/usr/bin/env bash
# Every lint and test; `make test` runs this. What cannot run here is skipped and named at the end.
# Under CI=true a skip is a failure.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
# shellcheck source=e2e/lab/env.sh
. e2e/lab/env.sh

# Test binaries add their own skips to this file; see e2e/src/suite.rs.
SPOOLSHIP_SKIP_LOG=$(mktemp)
export SPOOLSHIP_SKIP_LOG
trap 'rm -f "$SPOOLSHIP_SKIP_LOG"' EXIT
trap 'exit 130' INT
CARGO_TEST=(cargo test --locked --workspace --no-fail-fast)
LAB_SUITES=(cluster destinations)
summary=()
passed=0
failed=0

# record NAME EXIT_STATUS STARTED
record() {
  local result=ok
  if [ "$2" = 0 ]; then passed=$((passed + 1)); else failed=$((failed + 1)) result=FAILED; fi
  summary+=("$(printf '%-8s%s (%ds)' $result "$1" $((SECONDS - $3)))")
}

begin() { printf '\n== %s\n' "$1"; }
skip() { echo "$1: ${2//$'\n'/; }" >>"$SPOOLSHIP_SKIP_LOG"; }
is_root() { [ "$(id -u)" = 0 ]; }

require_toolchain() {
  local missing=()
  command -v cargo >/dev/null || missing+=("Rust, at the rust-version of Cargo.toml or later")
  cargo fmt --version >/dev/null 2>&1 || missing+=("rustfmt (rustup component add rustfmt)")
  cargo clippy --version >/dev/null 2>&1 || missing+=("clippy (rustup component add clippy)")
  { command -v cc && command -v c++; } >/dev/null || missing+=("C and C++ compilers (Debian: build-essential)")
  [ ${#missing[@]} = 0 ] || { printf 'missing %s\n' "${missing[@]}" >&2; exit 1; }
}

# prepare GROUP: installs a group of install.sh. What it cannot install shows up later as a skip.
prepare() {
  local started=$SECONDS status=0
  begin "install $1"
  e2e/lab/install.sh "$1" || status=$?
  [ $status = 3 ] || record "install $1" $status $started
}

# has GROUP NAME: whether the group is installed. If it is not, the step NAME is skipped.
has() {
  local missing
  missing=$(e2e/lab/install.sh --check "$1") || { skip "$2" "$missing"; return 1; }
}

checksums() { find charts docs examples -type f -exec sha256sum {} + | sort; }

# Without -p, the generator shares the tests' build of its dependencies.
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

# They mostly wait, so they run side by side. Each line is a lab's name, a suite and its filter.
run_lab_suites() {
  # shellcheck disable=SC2016 # The inner shell expands them.
  local run='LAB_NAME=$1 $0 --test "$2" -- "${@:3}" 2>&1 | sed --unbuffered "s/^/$1: /"'
  xargs --max-procs 0 --max-lines=1 bash -o pipefail -c "$run" "${CARGO_TEST[*]}" <<LABS
test cluster --skip backlog::
backlog cluster backlog::
bare destinations
LABS
}

# step NAME COMMAND...
step() {
  local name=$1 started=$SECONDS
  shift
  begin "$name"
  "$@"
  record "$name" $? $started
}

require_toolchain
# Nothing compiles without these, so their lack is no skip.
e2e/lab/install.sh build >&2 || exit 1
prepare linters
if is_root; then prepare image; prepare lab; fi

step rustfmt cargo fmt --all --check
step links scripts/check-links.sh
if has linters "shellcheck, ruff and helm lint"; then
  mapfile -t scripts < <(find . -name target -prune -o -name '*.sh' -print)
  step shellcheck shellcheck --external-sources .ci/run "${scripts[@]}"
  step ruff check_python
  step "helm lint" scripts/check-chart.sh lint
fi
if has lab "alert rules"; then step "alert rules" scripts/check-chart.sh alerts; fi
if command -v go >/dev/null; then step "gofmt and go vet" check_go; else skip "gofmt and go vet" "needs Go"; fi
step clippy cargo clippy --locked --workspace --all-targets -- -D warnings
step "generated files" check_generated
# The cluster suite must never pass on an image from older sources.
if is_root; then
  rm -f target/image.tar
  if has image image; then step image make --no-print-directory image; fi
else
  skip image "needs root"
fi
step "cargo test" env SPOOLSHIP_LEAVE_OUT="${LAB_SUITES[*]}" "${CARGO_TEST[@]}"
step "${LAB_SUITES[*]}" run_lab_suites
step demo make --no-print-directory demo

skipped=$(wc -l <"$SPOOLSHIP_SKIP_LOG")
begin "summary after $((SECONDS / 60))m$((SECONDS % 60))s"
printf '%s\n' "${summary[@]}"
sed 's/^/SKIPPED /' "$SPOOLSHIP_SKIP_LOG"
if [ "${CI:-}" = true ] && [ "$skipped" != 0 ]; then
  echo "Under CI=true a skip is a failure."
  failed=$((failed + skipped)) skipped=0
fi
echo "steps: $passed passed, $failed failed, $skipped skipped"
[ $failed = 0 ]
