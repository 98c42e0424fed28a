#!/usr/bin/env bash
# Installs what the tests need, or says what is missing. Running it again does nothing.
#
#   install.sh [--check] [GROUP]...     default: all but bench
#
#   build     pkg-config and OpenSSL's headers, from Debian
#   linters   Helm 3 and 4, ShellCheck and Ruff, from conda-forge
#   promtool  promtool, from Debian
#   lua       Lua 5.1, from Debian
#   image     buildah and CA certificates, from Debian
#   lab       linters, promtool, Kubernetes, Prometheus, Kafka, OpenSearch, RabbitMQ, go-lumber, and
#             tools for networks and file systems
#   bench     the lab, and what the benchmark compares with: kcat, rsyslog and an OpenTelemetry Collector
#
# linters, promtool and lua need no root, and write only to the cache.
# --check installs nothing. Exit 3 means that something is missing, which standard output names.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=e2e/lab/env.sh
. "$here/env.sh"

# Unpacked into the cache. Installing them would start services and displace Docker's containerd.
UNPACKED_PACKAGES=(etcd-server containerd runc containernetworking-plugins busybox-static)
RABBITMQ_PACKAGES=(rabbitmq-server
  erlang-{base,asn1,crypto,eldap,inets,mnesia,os-mon,parsetools,public-key,runtime-tools,ssl,syntax-tools,tools,xmerl})
PEER_PACKAGES=(kcat rsyslog rsyslog-kafka librdkafka1 libyajl2 libestr0 libfastjson4 liblognorm5 libsasl2-2)

check_only=false
missing=()

is_root() { [ "$(id -u)" = 0 ]; }
have() { command -v "$1" >/dev/null; }

# can_install WHAT PREREQUISITE...: if the answer is no, records WHAT as missing, with the reason.
can_install() {
  local what=$1 needed lacking=()
  shift
  for needed; do
    if [ "$needed" = root ]; then is_root; else have "$needed"; fi || lacking+=("$needed")
  done
  if [ ${#lacking[@]} -gt 0 ]; then
    missing+=("$what (installing needs: ${lacking[*]})")
  elif $check_only; then
    missing+=("$what (run e2e/lab/install.sh)")
  else
    echo "Installing $what" >&2
    return 0
  fi
  return 1
}

apt_updated=false
apt_update() {
  $apt_updated || apt-get update -qq
  apt_updated=true
} >&2

# Package lists in the cache need no root, and leave the system's alone.
OWN_APT=(apt-get -qq -o Dir::State::Lists="$SPOOLSHIP_CACHE/apt/lists" -o Dir::Cache="$SPOOLSHIP_CACHE/apt"
  -o APT::Sandbox::User="$(id -un)")
own_apt_updated=false
own_apt_update() {
  mkdir -p "$SPOOLSHIP_CACHE"/apt/{lists,archives}/partial
  # Without these, the system's hooks would run after the update.
  echo '#clear APT::Update::Post-Invoke; #clear APT::Update::Post-Invoke-Success;' >"$SPOOLSHIP_CACHE/apt/no-hooks.conf"
  $own_apt_updated || "${OWN_APT[@]}" --config-file "$SPOOLSHIP_CACHE/apt/no-hooks.conf" update
  own_apt_updated=true
} >&2

# Debian starts a package's services unless policy-rc.d forbids it.
apt_install() (
  policy=/usr/sbin/policy-rc.d
  if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod +x $policy
  fi
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends --no-remove \
    -o DPkg::Lock::Timeout=300 "$@" >/dev/null
)

# system_packages PROGRAM=PACKAGE...: installs the package of each program that is not on PATH.
system_packages() {
  local pair packages=()
  for pair; do have "${pair%=*}" || packages+=("${pair#*=}"); done
  [ ${#packages[@]} -gt 0 ] || return 0
  can_install "Debian's ${packages[*]}" root apt-get || return 0
  apt_update
  apt_install "${packages[@]}"
}

# unpacked_packages FOLDER PACKAGE...
unpacked_packages() {
  local dir=$1 package
  shift
  [ ! -e "$dir/.complete" ] || return 0
  can_install "Debian's $*" apt-get dpkg-deb || return 0
  own_apt_update
  rm -rf "$dir"
  mkdir -p "$dir"
  (cd "$dir" && "${OWN_APT[@]}" download "$@") >&2
  for package in "$dir"/*.deb; do
    dpkg-deb --extract "$package" "$dir"
    rm "$package"
  done
  touch "$dir/.complete"
}

conda_packages() {
  local prefix=$1
  shift
  [ ! -e "$prefix/.complete" ] || return 0
  can_install "conda-forge's $*" micromamba || return 0
  rm -rf "$prefix"
  micromamba create --quiet --yes --root-prefix "$SPOOLSHIP_CACHE/micromamba" --prefix "$prefix" \
    --override-channels --channel conda-forge "$@" >&2
  touch "$prefix/.complete"
}

kafka() {
  [ ! -e "$KAFKA_DIR/.complete" ] || return 0
  system_packages mvn=maven
  can_install "Apache Kafka $KAFKA_VERSION" mvn || return 0
  rm -rf "$KAFKA_DIR"
  mvn --quiet --batch-mode --file "$here/kafka/pom.xml" dependency:copy-dependencies \
    -Dkafka.version="$KAFKA_VERSION" -DoutputDirectory="$KAFKA_DIR" -DincludeScope=runtime \
    -Dmaven.repo.local="$SPOOLSHIP_CACHE/maven" >&2
  touch "$KAFKA_DIR/.complete"
}

# go_program NAME MODULE_FOLDER PROGRAM
go_program() {
  [ ! -e "${3%/*}/.complete" ] || return 0
  system_packages go=golang-go
  can_install "$1" go || return 0
  (cd "$2" && CGO_ENABLED=0 go build -buildvcs=false -o "$3" .) >&2
  touch "${3%/*}/.complete"
}

lumber() {
  go_program "go-lumber" "$here/lumber" "$LUMBER_DIR/lumber"
}

# A Python of its own, so that the pinned packages have wheels.
avro() {
  conda_packages "$AVRO_DIR" "python=$PYTHON_VERSION" pip
  [ ! -e "$AVRO_DIR/.has-packages" ] || return 0
  can_install "PyPI's confluent-kafka and fastavro" "$AVRO_DIR/bin/python" || return 0
  "$AVRO_DIR/bin/python" -s -m pip install --quiet --root-user-action ignore --no-deps \
    --only-binary :all: --requirement "$here/avro/requirements.txt" >&2
  touch "$AVRO_DIR/.has-packages"
}

rabbitmq() {
  unpacked_packages "$RABBITMQ_DIR" "${RABBITMQ_PACKAGES[@]}"
  go_program "RabbitMQ's Go client" "$here/rabbitmq/client" "$AMQP_CLIENT_DIR/amqp-client"
}

# librdkafka links the system's OpenSSL.
build() {
  pkg-config --exists openssl 2>/dev/null && return
  can_install "Debian's pkg-config libssl-dev" root apt-get || return 0
  apt_update
  apt_install pkg-config libssl-dev
}

linters() {
  conda_packages "$LINTERS_DIR" "kubernetes-helm=$HELM_VERSION" "shellcheck=$SHELLCHECK_VERSION"
  conda_packages "$HELM3_DIR" "kubernetes-helm=$HELM3_VERSION"
  conda_packages "$RUFF_DIR" "ruff=$RUFF_VERSION"
}

# conda-forge's build of Prometheus lacks it.
promtool() {
  unpacked_packages "$PROMTOOL_DIR" prometheus
}

lua() {
  have lua5.1 || unpacked_packages "$LUA_DIR" lua5.1
}

image() {
  build
  system_packages buildah=buildah update-ca-certificates=ca-certificates
}

lab() {
  linters
  system_packages ip=iproute2 iptables=iptables conntrack=conntrack dnsmasq=dnsmasq-base \
    curl=curl openssl=openssl pgrep=procps javac=default-jdk-headless \
    mkfs.xfs=xfsprogs mkfs.btrfs=btrfs-progs mkfs.ext4=e2fsprogs
  unpacked_packages "$DEBIAN_DIR" "${UNPACKED_PACKAGES[@]}"
  conda_packages "$SERVERS_DIR" kubernetes-{server,node,client}="$KUBERNETES_VERSION" \
    "prometheus=$PROMETHEUS_VERSION"
  conda_packages "$OLDEST_SERVER_DIR" "kubernetes-server=$OLDEST_KUBERNETES_VERSION"
  promtool
  kafka
  avro
  conda_packages "$OPENSEARCH_DIR" "opensearch=$OPENSEARCH_VERSION"
  lumber
  rabbitmq
}

bench() {
  lab
  unpacked_packages "$PEERS_DIR" "${PEER_PACKAGES[@]}"
  go_program "the OpenTelemetry Collector" "$here/../bench/otelcol" "$OTELCOL_DIR/otelcol"
}

groups=()
for argument; do
  case $argument in
    --check) check_only=true ;;
    build | linters | promtool | lua | image | lab | bench) groups+=("$argument") ;;
    *) sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2 ;;
  esac
done
[ ${#groups[@]} -gt 0 ] || groups=(image lua lab)

if ! $check_only; then
  mkdir -p "$SPOOLSHIP_CACHE"
  exec 9>"$SPOOLSHIP_CACHE/install.lock"
  flock 9
fi
for group in "${groups[@]}"; do
  case $group in
    build) build ;;
    linters) linters ;;
    promtool) promtool ;;
    lua) lua ;;
    image) image ;;
    lab) lab ;;
    bench) bench ;;
  esac
done
if [ ${#missing[@]} -gt 0 ]; then
  printf 'missing %s\n' "${missing[@]}" | sort -u
  exit 3
fi
