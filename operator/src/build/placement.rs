//! Which nodes can run an agent.

use k8s_openapi::api::core::v1::{
    Affinity, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
};

/// The labels of nodes that are no machines. A DaemonSet's pod would stay pending there for ever.
pub const VIRTUAL_NODE_LABELS: [(&str, &str); 2] = [
    ("eks.amazonaws.com/compute-type", "fargate"),
    ("type", "virtual-kubelet"),
];

/// The pipeline's own affinity, narrowed to real nodes.
pub fn without_virtual_nodes(own: Option<&Affinity>) -> Affinity {
    let exclusions = VIRTUAL_NODE_LABELS.map(|(key, value)| NodeSelectorRequirement {
        key: key.into(),
        operator: "NotIn".into(),
        values: Some(vec![value.into()]),
    });
    let mut affinity = own.cloned().unwrap_or_default();
    let of_nodes = affinity.node_affinity.get_or_insert_default();
    let required = &mut of_nodes.required_during_scheduling_ignored_during_execution;
    match required {
        // A node needs to match only one term, so each gets the exclusions. An empty term matches
        // no node, and must stay so.
        Some(selector) => {
            let terms = selector.node_selector_terms.iter_mut();
            for term in terms.filter(|term| !is_empty(term)) {
                let expressions = term.match_expressions.get_or_insert_default();
                expressions.extend(exclusions.clone());
            }
        }
        None => {
            *required = Some(one_term(NodeSelectorTerm {
                match_expressions: Some(exclusions.into()),
                match_fields: None,
            }));
        }
    }
    affinity
}

/// Ties a pod to a node. Unlike `nodeName`, this lets the scheduler make room on a full one.
pub fn only_on(node: &str) -> Affinity {
    let required = one_term(NodeSelectorTerm {
        match_fields: Some(vec![NodeSelectorRequirement {
            key: "metadata.name".into(),
            operator: "In".into(),
            values: Some(vec![node.into()]),
        }]),
        match_expressions: None,
    });
    Affinity {
        node_affinity: Some(NodeAffinity {
            required_during_scheduling_ignored_during_execution: Some(required),
            ..NodeAffinity::default()
        }),
        ..Affinity::default()
    }
}

fn one_term(term: NodeSelectorTerm) -> NodeSelector {
    NodeSelector {
        node_selector_terms: vec![term],
    }
}

fn is_empty(term: &NodeSelectorTerm) -> bool {
    let requirements = term.match_expressions.iter().chain(&term.match_fields);
    requirements.flatten().next().is_none()
}
