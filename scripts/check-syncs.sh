#!/usr/bin/env bash
# Removes each sync call of the spool crate in turn, in a copy, and requires a test to fail for it:
# the simulation, or for the repair tool the test that cuts the power after a repair.
# An argument such as src/twin.rs limits it to one file.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/agent"
cp -R agent/spool "$work/agent/"
cp Cargo.lock "$work/"
sed -e 's|^members = .*|members = ["agent/spool"]|' -e '/^spoolship-crds = /d' Cargo.toml >"$work/Cargo.toml"
cd "$work/agent/spool"
export CARGO_TARGET_DIR=$work/target
unset SPOOLSHIP_SEED SPOOLSHIP_SOAK

cat >>src/lib.rs <<'RUST'
trait Skip {
    fn skipped<E>(&self) -> std::result::Result<(), E> { Ok(()) }
}
impl<T> Skip for T {}
RUST

call='\.sync(_folder|_parents|_all|_data)?\(\)'
log=$work/log

# A copy that does not compile proves nothing, so that ends the script.
passes() {
  cargo test --test spool --no-run >"$log" 2>&1 || { cat "$log" >&2; exit 2; }
  cargo test --test spool -- "$@" >"$log" 2>&1
}

# A sync that only rare histories need can take the long simulation to show.
stays_green() {
  passes "$1" && { [ "$1" != simulation ] || SPOOLSHIP_SOAK=1 CARGO_PROFILE_DEV_OPT_LEVEL=2 passes "$1"; }
}

passes simulation repair:: || { cat "$log" >&2; echo "The tests fail with every sync in place." >&2; exit 2; }

mapfile -t sites < <(grep -rnHE "$call" "${1:-src}" | cut -d: -f1,2 | sort -t: -k1,1 -k2,2n)
needed=0
unnoticed=0
for site in "${sites[@]}"; do
  file=${site%:*} line=${site#*:}
  error=crate::Error tests=simulation failure='seed [0-9]+ failed'
  case $file in
    src/local_disk.rs)
      printf '%-32s%s\n' "$site" "not checked: the system call, which the simulated disk replaces"
      continue
      ;;
    src/disk.rs) error=std::io::Error ;;
    src/inspect/*) tests=repair:: failure='repair::[a-z_]+ \.\.\. FAILED' ;;
  esac
  cp "$file" "$work/original"
  sed -E -i "${line}s/$call/.skipped::<$error>()/" "$file"
  echo 'use crate::Skip as _;' >>"$file"
  if ! stays_green "$tests" && result=$(grep -m1 -oE "$failure" "$log"); then
    needed=$((needed + 1))
  else
    unnoticed=$((unnoticed + 1)) result="NOT NOTICED"
  fi
  printf '%-32s%s\n' "$site" "$result"
  cp "$work/original" "$file"
done

echo "$needed syncs are needed, $unnoticed went unnoticed"
[ "$needed" -gt 0 ] && [ "$unnoticed" = 0 ]
