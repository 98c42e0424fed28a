# shellcheck shell=bash
# Where the lab's programs are cached. Source this file to put them on PATH.

KUBERNETES_VERSION=1.34.3
# Of the oldest version that the chart's kubeVersion allows, the lab has only the API server.
OLDEST_KUBERNETES_VERSION=1.30.3
HELM_VERSION=4.2.0
HELM3_VERSION=3.19.0
SHELLCHECK_VERSION=0.11.0
RUFF_VERSION=0.16.9
PYTHON_VERSION=3.12
PROMETHEUS_VERSION=2.34.0
KAFKA_VERSION=4.4.0
OPENSEARCH_VERSION=3.5.0

export SPOOLSHIP_CACHE=${SPOOLSHIP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/spoolship}

# A folder is named after what it holds, so that a new pin cannot be served from an old cache.
LINTERS_DIR=$SPOOLSHIP_CACHE/helm-$HELM_VERSION-shellcheck-$SHELLCHECK_VERSION
export HELM3_DIR=$SPOOLSHIP_CACHE/helm-$HELM3_VERSION
export PROMTOOL_DIR=$SPOOLSHIP_CACHE/debian-prometheus
SERVERS_DIR=$SPOOLSHIP_CACHE/kubernetes-$KUBERNETES_VERSION-prometheus-$PROMETHEUS_VERSION
export OLDEST_SERVER_DIR=$SPOOLSHIP_CACHE/kubernetes-$OLDEST_KUBERNETES_VERSION
LUA_DIR=$SPOOLSHIP_CACHE/debian-lua
export KAFKA_DIR=$SPOOLSHIP_CACHE/kafka-$KAFKA_VERSION
export OPENSEARCH_DIR=$SPOOLSHIP_CACHE/opensearch-$OPENSEARCH_VERSION
RUFF_DIR=$SPOOLSHIP_CACHE/ruff-$RUFF_VERSION
AVRO_DIR=$SPOOLSHIP_CACHE/avro-$PYTHON_VERSION-$(sha256sum <"$(dirname "${BASH_SOURCE[0]}")/avro/requirements.txt" | cut -c-12)
export AVRO_DIR RUFF_DIR
DEBIAN_DIR=$SPOOLSHIP_CACHE/debian
export RABBITMQ_DIR=$SPOOLSHIP_CACHE/debian-rabbitmq
AMQP_CLIENT_DIR=$SPOOLSHIP_CACHE/amqp-client-$(cat "$(dirname "${BASH_SOURCE[0]}")"/rabbitmq/client/{go.mod,main.go} | sha256sum | cut -c-12)
export AMQP_CLIENT_DIR
LUMBER_DIR=$SPOOLSHIP_CACHE/lumber-$(cat "$(dirname "${BASH_SOURCE[0]}")"/lumber/{go.mod,main.go} | sha256sum | cut -c-12)
export PEERS_DIR=$SPOOLSHIP_CACHE/debian-peers
OTELCOL_DIR=$SPOOLSHIP_CACHE/otelcol-$(cat "$(dirname "${BASH_SOURCE[0]}")"/../bench/otelcol/{go.mod,main.go} | sha256sum | cut -c-12)
export OTELCOL_DIR

export PATH=$LINTERS_DIR/bin:$LUA_DIR/usr/bin:$SERVERS_DIR/bin:$LUMBER_DIR:$DEBIAN_DIR/bin:$DEBIAN_DIR/usr/bin:$DEBIAN_DIR/usr/sbin:$PATH:/usr/sbin:/sbin
# `cluster.sh api-server FOLDER` sets this.
PATH=${LAB_API_SERVER_DIR:+$LAB_API_SERVER_DIR/bin:}$PATH
