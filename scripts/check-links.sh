#!/usr/bin/env bash
# Fails if a page links to a file, or to a heading, that the repository does not have.
set -euo pipefail
cd "$(dirname "$0")/.."

anchors() { sed -n 's/^#\+ //p' "$1" | tr '[:upper:] ' '[:lower:]-' | tr -cd 'a-z0-9_\n-'; }

status=0
for page in README.md docs/*.md docs/*/*.md; do
  while read -r link; do
    file=${link%%#*} anchor=
    [[ $link != *#* ]] || anchor=${link#*#}
    target=$(dirname "$page")/${file:-$(basename "$page")}
    if [ ! -e "$target" ] || { [ -n "$anchor" ] && ! grep -qxF "$anchor" <(anchors "$target"); }; then
      echo "$page: broken link $link" >&2
      status=1
    fi
  done < <(grep -oP '\]\(\K(?!https?:)[^) []+(?=\))' "$page")
done
exit $status
