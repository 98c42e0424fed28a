#!/usr/bin/env bash
# `lint` checks the chart with Helm 3 and 4. `alerts` tests its rules with promtool.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=e2e/lab/env.sh
. e2e/lab/env.sh

CHART=charts/spoolship
EVERYTHING=(--values "$CHART/ci/everything-values.yaml")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
fail() { echo "$*" >&2; exit 1; }

# renders {+PATTERN|-PATTERN}...: with $VALUES set, the chart has each + pattern and no - pattern.
renders() {
  local expected found
  helm template $CHART --set "crd.install=false${VALUES:+,$VALUES}" >"$work/rendered.yaml"
  for expected; do
    found=-
    ! grep -q -- "${expected:1}" "$work/rendered.yaml" || found=+
    [ "$found" = "${expected:0:1}" ] || fail "with values '${VALUES:-}', the chart fails $expected"
  done
}

lint() {
  local helm wrong own
  for helm in helm "$HELM3_DIR/bin/helm"; do
    "$helm" lint --quiet --strict $CHART
    "$helm" lint --quiet --strict $CHART "${EVERYTHING[@]}"
    for wrong in monitoring.alerts.spoolFull.ratio=2 monitoring.alerts.spoolFull.for=soon \
      monitoring.alerts.absent.enabled=false networkPolicy.enable=true 'networkPolicy.inputPorts={9598}'; do
      ! "$helm" lint $CHART --set "$wrong" >/dev/null 2>&1 || fail "$helm accepts $wrong"
    done
  done
  renders +agent-node-critical +'kind: ResourceQuota' +'runAsUser: 65532' -SecurityContextConstraints
  for own in agent.nodeCritical=false agent.priorityClass.{name=own,value=5,create=false}; do
    VALUES=$own renders +agent-priority-class -agent-node-critical -'kind: ResourceQuota'
  done
  VALUES=openShift.securityContextConstraints.enabled=true,agent.seLinuxOptions.type=spc_t,operator.runAsUser=null \
    renders +'kind: SecurityContextConstraints' +'agent-selinux-options=.*spc_t' -'runAsUser: [0-9]' -runAsGroup
}

alerts() {
  local alert promtool=$PROMTOOL_DIR/usr/bin/promtool
  scripts/alert-rules.sh >"$work/rules.yaml"
  diff monitoring/rules.yaml "$work/rules.yaml" || fail "Run: scripts/alert-rules.sh >monitoring/rules.yaml"
  PATH=$HELM3_DIR/bin:$PATH scripts/alert-rules.sh >"$work/helm3.yaml"
  cmp "$work/rules.yaml" "$work/helm3.yaml"
  scripts/alert-rules.sh "${EVERYTHING[@]}" --set monitoring.alerts.operatorDown.enabled=false >"$work/changed.yaml"
  ! grep SpoolshipOperatorDown "$work/changed.yaml" || fail "an alert cannot be turned off"
  grep -q 'runbook_url: https://wiki.example/spoolship#' "$work/changed.yaml" || fail "runbookUrl is not used"
  grep -q 'team: logging' "$work/changed.yaml" || fail "alertLabels are not used"

  "$promtool" check rules "$work"/{rules,changed}.yaml
  "$promtool" test rules monitoring/rules-test.yaml

  while read -r alert; do
    grep -qx "## $alert" docs/alerts.md || fail "docs/alerts.md has no entry for $alert"
    grep -q "alertname: $alert$" monitoring/rules-test.yaml || fail "no test fires $alert"
  done < <(sed -n 's/^ *- alert: //p' monitoring/rules.yaml)
}

case ${1:-} in
  lint) lint ;;
  alerts) alerts ;;
  *) fail "usage: $0 lint|alerts" ;;
esac
