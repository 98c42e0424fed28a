#!/usr/bin/env bash
# Private certificate authorities, in the lab's folder pki/AUTHORITY.
#
#   pki.sh issue AUTHORITY NAME   write NAME.pem and NAME.key, and ca.pem if the authority is new
#
# A certificate's subject is CN=NAME. It serves a client, or a server at NAME.lab, localhost,
# 127.0.0.1 or the hub's address. Keys are unencrypted PKCS #8.
set -euo pipefail
# shellcheck source=e2e/lab/common.sh
. "$(dirname "$(realpath "$0")")/common.sh"

# certificate FILE SUBJECT OPTION...
certificate() {
  local file=$1 subject=$2
  shift 2
  openssl genpkey -quiet -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$file.key"
  openssl req -x509 -days 30 -key "$file.key" -subj "/CN=$subject" -out "$file.pem" "$@"
}

issue() {
  local dir=$LAB/pki/$1
  mkdir -p "$dir"
  [ -e "$dir/ca.pem" ] || certificate "$dir/ca" "$1 authority" -addext keyUsage=critical,keyCertSign
  certificate "$dir/$2" "$2" -CA "$dir/ca.pem" -CAkey "$dir/ca.key" \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    -addext "subjectAltName=DNS:$2.lab,DNS:localhost,IP:127.0.0.1,IP:$HUB"
}

case ${1:-}/$# in
  issue/3) require_lab; issue "$2" "$3" ;;
  *) usage ;;
esac
