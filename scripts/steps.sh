# shellcheck shell=bash
# What test.sh and test-lab.sh share: steps that run side by side, test programs, and the summary.
#
# What cannot run here is skipped and named at the end. Under CI=true a skip is a failure.

# shellcheck source=e2e/lab/env.sh
. e2e/lab/env.sh

ONLY=${ONLY:-}
PROGRAMS=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}/debug")
# With these, the suites need not wait for Cargo's lock to find the programs.
export SPOOLSHIP_AGENT=${SPOOLSHIP_AGENT:-$PROGRAMS/spoolship}
export SPOOLSHIP_PLUGIN=${SPOOLSHIP_PLUGIN:-$PROGRAMS/kubectl-spoolship}

# Steps run in subshells, so they report through files. The suites add their own skips.
work=$(mktemp -d)
export SPOOLSHIP_SKIP_LOG=$work/skipped
touch "$work/results" "$SPOOLSHIP_SKIP_LOG"
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT

skip() { echo "$1: ${2//$'\n'/; }" >>"$SPOOLSHIP_SKIP_LOG"; }

# label NAME: copies lines, each with the time since the start and with NAME.
label() {
  local line
  while IFS= read -r line || [ -n "$line" ]; do
    printf '%2d:%02d %s: %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$1" "$line"
  done
}

# step NAME COMMAND...
step() {
  local name=$1 started=$SECONDS result=ok
  shift
  "$@" 2>&1 | label "$name" || result=FAILED
  printf '%-8s%s (%ds)\n' $result "$name" $((SECONDS - started)) >>"$work/results"
  [ $result = ok ]
}

# Unlike a plain `&`, this lets Ctrl-C reach the command.
in_background() {
  (trap - INT QUIT && "$@") &
}

# This is no step, since what cannot be installed shows up later as a skip.
install_groups() {
  local group
  for group; do e2e/lab/install.sh "$group" 2>&1 | label install; done
}

# has GROUP NAME: whether the group is installed. If it is not, the step NAME is skipped.
has() {
  local missing
  missing=$(e2e/lab/install.sh --check "$1") || { skip "$2" "$missing"; return 1; }
}

require_toolchain() {
  local missing=()
  command -v cargo >/dev/null || missing+=("Rust, at the rust-version of Cargo.toml or later")
  cargo fmt --version >/dev/null 2>&1 || missing+=("rustfmt (rustup component add rustfmt)")
  cargo clippy --version >/dev/null 2>&1 || missing+=("clippy (rustup component add clippy)")
  { command -v cc && command -v c++; } >/dev/null || missing+=("C and C++ compilers (Debian: build-essential)")
  pkg-config --exists openssl 2>/dev/null || missing+=("pkg-config and OpenSSL's headers (Debian: pkg-config libssl-dev)")
  [ ${#missing[@]} = 0 ] || { printf 'missing %s\n' "${missing[@]}" >&2; exit 1; }
}

# Builds every test program, and lists each as "NAME<tab>PACKAGE_FOLDER<tab>PROGRAM".
# Cargo would run them one after another, and a second Cargo would wait for clippy.
compile_tests() {
  local artifact='.*"manifest_path":"([^"]*)/Cargo.toml".*"name":"([^"]*)".*"test":true\},"features".*"executable":"([^"]*)".*'
  cargo test --locked --workspace --no-run --message-format json-render-diagnostics |
    sed -En "s|$artifact|\2\t\1\t\3|p" >"$work/suites" || return
  [ -s "$work/suites" ] || { echo "Cargo named no test program"; return 1; }
  ! suites | sort | uniq --repeated | sed 's/^/Two test programs have the name /' | grep .
}

suites() { cut -f1 "$work/suites"; }

# run_suite SUITE ARGUMENT...: runs a test program as Cargo would.
run_suite() (
  IFS=$'\t' read -r _ folder program < <(grep -P "^$1\t" "$work/suites") &&
    cd "$folder" && CARGO_MANIFEST_DIR=$folder exec "$program" "${@:2}"
)

test_names() { run_suite "$1" --list --format terse | sed -n 's/: test$//p'; }

# chosen_tests SUITE PATTERN: the tests whose names match the Perl-style PATTERN and contain ONLY.
# If ONLY is a suite's name, it picks all of that suite, and nothing else.
chosen_tests() {
  local word=$ONLY
  if grep -qxF -- "$ONLY" <(suites); then
    [ "$ONLY" = "$1" ] || return
    word=
  fi
  test_names "$1" | grep -P -- "$2" | grep -F -- "$word"
}

# test_step NAME SUITE PATTERN [ARGUMENT...]: runs the chosen tests, if there are any.
test_step() {
  local name=$1 suite=$2 chosen others
  # A program that cannot list its tests must not pass for one that has none.
  test_names "$suite" >/dev/null || { step "$name" test_names "$suite"; return; }
  chosen=$(chosen_tests "$suite" "$3") || return 0
  mapfile -t others < <(test_names "$suite" | grep -vxF -- "$chosen")
  touch "$work/tested"
  step "$name" run_suite "$suite" --exact "${others[@]/#/--skip=}" "${@:4}"
}

# Waits for every step and prints the summary. Fails if a step did.
summarise() {
  local passed failed skipped
  wait
  passed=$(grep -c ^ok "$work/results")
  failed=$(grep -c ^FAILED "$work/results")
  skipped=$(wc -l <"$SPOOLSHIP_SKIP_LOG")
  printf '\n== summary after %dm%ds\n' $((SECONDS / 60)) $((SECONDS % 60))
  cat "$work/results"
  sed 's/^/SKIPPED /' "$SPOOLSHIP_SKIP_LOG"
  if [ ! -e "$work/tested" ] && [ "$failed" = 0 ]; then
    echo "No test ran${ONLY:+: none here has \"$ONLY\" in its name}."
    failed=1
  fi
  if [ "${CI:-}" = true ] && [ "$skipped" != 0 ]; then
    echo "Under CI=true a skip is a failure."
    failed=$((failed + skipped)) skipped=0
  fi
  echo "steps: $passed passed, $failed failed, $skipped skipped"
  [ "$failed" = 0 ]
}
