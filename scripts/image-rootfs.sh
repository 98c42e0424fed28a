#!/usr/bin/env bash
# Lays out the image's file system, for the Dockerfile and for `make image` alike.
#
#   image-rootfs.sh FOLDER_WITH_THE_PROGRAMS NEW_FOLDER
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
programs=$1 root=$2
umask 022
mkdir "$root"

# The programs use the C library of the machine that built them: a static glibc cannot resolve names.
for program in spoolship spoolship-operator; do
  install -D "$programs/$program" "$root/usr/local/bin/$program"
  libraries=$(ldd "$programs/$program")
  if grep 'not found' <<<"$libraries" >&2; then exit 1; fi
  grep -o '/[^ ]*' <<<"$libraries" | while read -r library; do
    install -D "$library" "$root$library"
  done
done

# Before version 2.34, glibc loads its resolver at run time, where ldd does not see it.
libc=$(awk '$1 == "libc.so.6" {print $3}' <<<"$libraries")
if ! grep -q _nss_dns_gethostbyname4_r "$libc"; then
  for library in "${libc%/*}"/{libnss_dns,libnss_files,libresolv}.so.2; do
    install -D "$library" "$root$library"
  done
fi

install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
install -D -m 644 "$(dirname "$0")/../LICENSE" "$root/usr/share/licenses/spoolship/LICENSE"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
