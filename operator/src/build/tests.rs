use clap::Parser;
use serde_json::{Value, json};
use spoolship_crds::parse_manifest;

use super::*;
use crate::settings::Arguments;

/// A minimal pipeline, with the given fields of its spec replaced.
fn pipeline(fields: Value) -> ShipperPipeline {
    let mut spec = json!({
        "inputs": [{"name": "pods", "containers": {}}],
        "outputs": [{"name": "out", "kafka": {"brokers": ["k:1"], "topic": "on"}}],
    });
    spec.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    let metadata = json!({"name": "logs", "uid": "1234"});
    let object = json!({"apiVersion": "spoolship.dev/v1", "kind": "ShipperPipeline", "metadata": metadata, "spec": spec});
    ShipperPipeline::from_json(object).unwrap()
}

fn settings() -> Settings {
    settings_with(&[])
}

fn settings_with(more: &[&str]) -> Settings {
    let args = "operator --namespace=ns --agent-image=img --agent-priority-class=high --agent-image-pull-secret=chart";
    let words = args.split(' ').chain(more.iter().copied());
    Arguments::parse_from(words).settings.unwrap()
}

pub fn built(fields: Value) -> Desired {
    build(&pipeline(fields), &settings(), None)
}

fn pod(fields: Value) -> Value {
    json!(built(fields).daemon_set)["spec"]["template"]["spec"].take()
}

#[test]
fn by_default_a_hardened_agent_runs_on_every_linux_node() {
    let pod = pod(json!({}));
    assert_eq!(pod["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
    assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
    assert_eq!(pod["priorityClassName"], "high");
    assert_eq!(
        pod["securityContext"]["seccompProfile"]["type"],
        "RuntimeDefault"
    );
    let container = &pod["containers"][0];
    assert_eq!(
        container["resources"],
        json!({"requests": {"cpu": "50m", "memory": "64Mi"}})
    );
    let hardened = json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    assert_eq!(container["securityContext"], hardened);
    let strategy = json!(built(json!({})).daemon_set)["spec"]["updateStrategy"].take();
    assert_eq!(strategy, json!({"type": "OnDelete"}));
}

#[test]
fn virtual_nodes_are_left_out_of_every_term_that_can_match() {
    let terms = |fields| {
        let of_nodes = pod(fields)["affinity"]["nodeAffinity"].take();
        of_nodes["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"].clone()
    };
    let fargate = json!({"key": "eks.amazonaws.com/compute-type", "operator": "NotIn", "values": ["fargate"]});
    let virtual_kubelet =
        json!({"key": "type", "operator": "NotIn", "values": ["virtual-kubelet"]});
    assert_eq!(
        terms(json!({})),
        json!([{"matchExpressions": [fargate, virtual_kubelet]}])
    );
    let own = json!({"key": "pool", "operator": "Exists"});
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": [own]}, {}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
    assert_eq!(
        terms(json!({"agent": {"affinity": affinity}})),
        json!([{"matchExpressions": [own, fargate, virtual_kubelet]}, {}])
    );
}

#[test]
fn the_charts_settings_are_defaults_that_a_pipeline_can_replace() {
    let settings = settings_with(&[
        "--agent-node-critical",
        r#"--agent-selinux-options={"type":"spc_t"}"#,
        "--agent-docker-logs=/docker",
    ]);
    let daemon_set = |fields| build(&pipeline(fields), &settings, None).daemon_set;
    let spec = |daemon_set: &DaemonSet| json!(pod_of(daemon_set).spec);
    let default = daemon_set(json!({}));
    assert_eq!(spec(&default)["priorityClassName"], NODE_CRITICAL);
    assert_eq!(
        spec(&default)["securityContext"]["seLinuxOptions"]["type"],
        "spc_t"
    );
    let mount = spec(&default)["containers"][0]["volumeMounts"][2].take();
    assert_eq!(
        (&mount["mountPath"], &mount["readOnly"]),
        (&json!("/docker"), &json!(true))
    );
    let fallback = with_lower_priority(&default, &settings).unwrap();
    assert_eq!(spec(&fallback)["priorityClassName"], "high");

    let own = daemon_set(json!({
        "inputs": [{"name": "a", "http": {"port": 8080}}],
        "agent": {"priorityClassName": "own", "seLinuxOptions": {"type": "own_t"}},
    }));
    assert_eq!(spec(&own)["priorityClassName"], "own");
    assert_eq!(
        spec(&own)["securityContext"]["seLinuxOptions"]["type"],
        "own_t"
    );
    assert_eq!(spec(&own)["volumes"].as_array().unwrap().len(), 2);
    assert_eq!(with_lower_priority(&own, &settings), None);
}

#[test]
fn a_bridge_is_the_same_agent_with_no_claim_on_its_node() {
    let limits = json!({"memory": "200Mi", "ephemeral-storage": "1Gi"});
    let daemon_set = built(json!({"agent": {"resources": {"limits": limits}}})).daemon_set;
    let owner = daemon_set.owner_references()[0].clone();
    let bridge = json!(bridge(&daemon_set, "abc", "node1", &owner));
    assert_eq!(bridge["metadata"]["labels"]["spoolship.dev/role"], "bridge");
    assert_eq!(bridge["metadata"]["ownerReferences"][0]["controller"], true);

    let mut expected = json!(pod_of(&daemon_set).spec);
    expected["nodeName"] = json!("node1");
    expected
        .as_object_mut()
        .unwrap()
        .remove("priorityClassName");
    expected["containers"][0]["resources"]["requests"] =
        json!({"cpu": "0", "memory": "0", "ephemeral-storage": "0"});
    assert_eq!(bridge["spec"], expected);
}

#[test]
fn empty_values_switch_defaults_off() {
    let pod = pod(json!({"agent": {"tolerations": [], "priorityClassName": ""}}));
    assert_eq!(pod.get("tolerations"), None);
    assert_eq!(pod.get("priorityClassName"), None);
}

#[test]
fn a_default_request_never_exceeds_its_limit() {
    let pod = pod(json!({"agent": {"resources": {"limits": {"cpu": 2, "memory": "32Mi"}}}}));
    assert_eq!(
        pod["containers"][0]["resources"]["requests"],
        json!({"cpu": "50m", "memory": "32Mi"})
    );
}

#[test]
fn pull_secrets_add_to_the_charts() {
    for own in [
        json!([{"name": "own"}]),
        json!([{"name": "own"}, {"name": "chart"}]),
    ] {
        let pod = pod(json!({"agent": {"imagePullSecrets": own}}));
        assert_eq!(
            pod["imagePullSecrets"],
            json!([{"name": "own"}, {"name": "chart"}])
        );
    }
}

#[test]
fn only_the_outermost_folders_are_mounted_and_only_the_spool_is_writable() {
    let paths = [
        "/data/a/b/*.log",
        "/data/a/**/x",
        "/data/ab/x.log",
        "/var/log/pods/x/*",
        "/var/log/pods/*.log",
    ];
    let pod = pod(json!({
        "inputs": [{"name": "a", "containers": {"root": "/var/log/pods/"}}, {"name": "b", "files": {"paths": paths}}],
        "spool": {"hostPath": "/mnt/spools/"},
    }));
    let container = &pod["containers"][0];
    let pairs = pod["volumes"]
        .as_array()
        .unwrap()
        .iter()
        .zip(container["volumeMounts"].as_array().unwrap());
    let mounts: Value = pairs
        .map(|(volume, mount)| {
            json!([
                volume["hostPath"]["path"],
                mount["mountPath"],
                mount["readOnly"]
            ])
        })
        .collect();
    let expected = json!([
        [null, "/etc/spoolship", true],
        ["/mnt/spools/logs", "/var/lib/spoolship", null],
        ["/data/a", "/data/a", true],
        ["/data/ab", "/data/ab", true],
        ["/var/log/pods/", "/var/log/pods/", true],
    ]);
    assert_eq!(mounts, expected);
    assert_eq!(
        container["securityContext"]["capabilities"]["add"],
        json!(["DAC_READ_SEARCH"])
    );
}

#[test]
fn the_named_keys_of_each_secret_and_config_map_are_mounted_once_and_optional() {
    let secret = |name, key| json!({"secretKeyRef": {"name": name, "key": key}});
    let ca = json!({"configMapKeyRef": {"name": "a.b", "key": "ca.crt"}});
    let tls =
        json!({"ca": ca, "certificate": secret("a.b", "tls.crt"), "key": secret("a.b", "tls.key")});
    let pod = pod(json!({"outputs": [
        {"name": "a", "logstash": {"hosts": ["l:1"], "tls": tls}},
        {"name": "b", "elasticsearch": {"urls": ["https://s"], "index": "i", "tls": tls, "apiKey": secret("config", "k")}},
    ]}));
    let items = |keys: &[&str]| Value::from_iter(keys.iter().map(|k| json!({"key": k, "path": k})));
    let volumes = [
        json!({"name": "secret-0", "secret": {"secretName": "a.b", "items": items(&["tls.crt", "tls.key"]), "optional": true, "defaultMode": 0o400}}),
        json!({"name": "secret-1", "secret": {"secretName": "config", "items": items(&["k"]), "optional": true, "defaultMode": 0o400}}),
        json!({"name": "configmap-0", "configMap": {"name": "a.b", "items": items(&["ca.crt"]), "optional": true, "defaultMode": 0o400}}),
    ];
    assert_eq!(pod["volumes"].as_array().unwrap()[3..], volumes);
    let mounts = [
        ("secret-0", "/run/spoolship/secrets/a.b"),
        ("secret-1", "/run/spoolship/secrets/config"),
        ("configmap-0", "/run/spoolship/configmaps/a.b"),
    ];
    let mounts =
        mounts.map(|(name, path)| json!({"name": name, "mountPath": path, "readOnly": true}));
    assert_eq!(
        pod["containers"][0]["volumeMounts"].as_array().unwrap()[3..],
        mounts
    );
}

#[test]
fn the_agent_reads_back_its_part_of_the_spec() {
    let agent = json!({"terminationGracePeriodSeconds": 7, "env": [{"name": "A", "value": "b"}]});
    let config_map = built(json!({"agent": agent})).config_map;
    let read = parse_manifest(&config_map.data.unwrap()[AGENT_CONFIG_FILE]).unwrap();
    assert_eq!(read.name_any(), "logs");
    assert_eq!(
        read.spec,
        pipeline(json!({"agent": {"terminationGracePeriodSeconds": 7}})).spec
    );
}

#[test]
fn the_configuration_is_named_by_its_content() {
    let name = |fields| built(fields).config_map.name_any();
    let bigger = json!({"spool": {"maxSize": "2Gi"}});
    assert_eq!(
        name(json!({})),
        name(json!({"agent": {"maxUnavailable": 3}}))
    );
    assert_ne!(name(json!({})), name(bigger.clone()));
    assert_eq!(
        pod(bigger.clone())["volumes"][0]["configMap"]["name"],
        name(bigger)
    );
}

#[test]
fn a_rollout_restart_is_kept_and_other_annotations_are_not() {
    let annotations = json!({RESTARTED_AT_ANNOTATION: "noon", "other": "x"});
    let live = built(json!({"agent": {"podAnnotations": annotations}})).daemon_set;
    let desired = json!(build(&pipeline(json!({})), &settings(), Some(&live)).daemon_set);
    assert_eq!(
        desired["spec"]["template"]["metadata"]["annotations"],
        json!({RESTARTED_AT_ANNOTATION: "noon"})
    );
}

#[test]
fn each_listener_gets_a_legal_port_name_whatever_its_own() {
    let key = json!({"secretKeyRef": {"name": "s", "key": "k"}});
    let fields = json!({"inputs": [
        {"name": "metrics", "http": {"port": 8080}},
        {"name": "1", "http": {"port": 65535, "tls": {"certificate": key, "key": key}}},
        {"name": "pods", "containers": {}},
        {"name": "b".repeat(63), "beats": {"port": 5044}},
    ]});
    let ports = [
        ("http-8080", 8080),
        ("https-65535", 65535),
        ("beats-5044", 5044),
    ];
    let expected = json!({
        "type": "ClusterIP", "internalTrafficPolicy": "Local", "selector": {PIPELINE_LABEL: "logs"},
        "ports": ports.map(|(name, port)| json!({"name": name, "port": port, "targetPort": name, "protocol": "TCP"})),
    });
    assert_eq!(json!(built(fields.clone()).service)["spec"], expected);
    let container = pod(fields)["containers"][0].take();
    assert_eq!(
        container["ports"].as_array().unwrap()[1..],
        ports.map(|(name, port)| json!({"name": name, "containerPort": port, "protocol": "TCP"}))
    );
    assert_eq!(
        container["securityContext"]["capabilities"].get("add"),
        None
    );
    assert_eq!(built(json!({})).service, None);
}

#[test]
fn an_agent_that_only_listens_has_its_secrets_but_no_logs_and_no_token() {
    let token = json!({"secretKeyRef": {"name": "senders", "key": "token"}});
    let listening =
        pod(json!({"inputs": [{"name": "a", "http": {"port": 1023, "bearerToken": token}}]}));
    let container = &listening["containers"][0];
    let mounts = container["volumeMounts"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(mounts.map(|mount| mount["mountPath"].clone())),
        json!([
            "/etc/spoolship",
            "/var/lib/spoolship",
            "/run/spoolship/secrets/senders"
        ])
    );
    assert_eq!(
        container["securityContext"]["capabilities"]["add"],
        json!(["NET_BIND_SERVICE"])
    );
    assert_eq!(listening["automountServiceAccountToken"], false);
    assert_eq!(pod(json!({})).get("automountServiceAccountToken"), None);
}

#[test]
fn the_services_settings_do_not_replace_the_agents() {
    let inputs = json!([{"name": "a", "beats": {"port": 5044}}]);
    let service = json!({"internalTrafficPolicy": "Cluster", "annotations": {"a": "b"}});
    let chosen = built(json!({"inputs": inputs, "service": service}));
    assert_eq!(
        chosen.daemon_set,
        built(json!({"inputs": inputs})).daemon_set
    );
    let service = json!(chosen.service);
    assert_eq!(service["spec"]["internalTrafficPolicy"], "Cluster");
    assert_eq!(service["metadata"]["annotations"], json!({"a": "b"}));
}
