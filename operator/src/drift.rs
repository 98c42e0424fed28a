//! Decides, without writing, whether a DaemonSet or Service is as the operator left it.
//!
//! Comparing it with the desired one cannot tell: the server adds defaults and normalises values,
//! and admission webhooks change more. So after each apply the object is stamped with a hash of
//! what was asked for and a hash of the spec that came back. While both hold, nothing has changed.

use std::collections::BTreeMap;
use std::fmt::Debug;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::build::hash;

pub const FIELD_MANAGER: &str = "spoolship-operator";
pub const STAMP_ANNOTATION: &str = "spoolship.dev/applied";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Current,
    /// The pipeline or the operator wants something new.
    Outdated,
    /// Someone else changed it.
    Drifted,
}

/// A kind of object whose spec is the operator's alone.
pub trait Stamped:
    Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned
{
}

impl Stamped for DaemonSet {}
impl Stamped for Service {}

pub fn stamp<K: Stamped>(desired: &K, applied: &K) -> String {
    format!(
        "{}.{}",
        hash(&json!(desired).to_string()),
        hash(&json!(applied)["spec"].to_string())
    )
}

pub fn compare<K: Stamped>(desired: &K, live: &K) -> State {
    let expected = stamp(desired, live);
    match live.annotations().get(STAMP_ANNOTATION) {
        Some(found) if *found == expected && has_metadata(desired.meta(), live.meta()) => {
            State::Current
        }
        Some(found) if found.split('.').next() == expected.split('.').next() => State::Drifted,
        _ => State::Outdated,
    }
}

/// Whether `live` has the labels, annotations and owner of `desired`. Others may add their own.
pub fn has_metadata(desired: &ObjectMeta, live: &ObjectMeta) -> bool {
    type Entries = Option<BTreeMap<String, String>>;
    let within = |wanted: &Entries, found: &Entries| {
        let mut wanted = wanted.iter().flatten();
        wanted.all(|(key, value)| found.as_ref().and_then(|found| found.get(key)) == Some(value))
    };
    let owners = live.owner_references.as_deref().unwrap_or_default();
    let mut wanted_owners = desired.owner_references.iter().flatten();
    within(&desired.labels, &live.labels)
        && within(&desired.annotations, &live.annotations)
        && wanted_owners.all(|owner| owners.contains(owner))
}

/// Tells the pipeline's Service from a namesake. Its labels and selector cannot: they may have
/// drifted, and someone's own Service for these agents would have the same.
pub fn was_made_for(service: &Service, pipeline: &impl ResourceExt) -> bool {
    let mut managers = service.managed_fields().iter();
    let mut owners = service.owner_references().iter();
    managers.any(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER))
        || owners.any(|owner| {
            owner.controller == Some(true) && Some(&owner.uid) == pipeline.uid().as_ref()
        })
}

/// The `managedFields` that give the operator every field of the spec, if others own some.
///
/// Server-side apply leaves alone what another manager added, such as one more argument, but it
/// removes what the applier owns and no longer lists.
pub fn claim_spec<K: Stamped>(live: &K) -> Option<Vec<ManagedFieldsEntry>> {
    let is_own = |entry: &ManagedFieldsEntry| {
        entry.manager.as_deref() == Some(FIELD_MANAGER)
            && entry.operation.as_deref() == Some("Apply")
    };
    let (own, mut others): (Vec<_>, Vec<_>) =
        live.managed_fields().iter().cloned().partition(is_own);
    let claimed: Vec<_> = others
        .iter_mut()
        .filter_map(|entry| {
            entry
                .fields_v1
                .as_mut()?
                .0
                .as_object_mut()?
                .remove("f:spec")
        })
        .collect();
    if claimed.is_empty() {
        return None;
    }
    let mut own = own
        .into_iter()
        .next()
        .unwrap_or_else(|| ManagedFieldsEntry {
            manager: Some(FIELD_MANAGER.into()),
            operation: Some("Apply".into()),
            api_version: Some(K::api_version(&()).into()),
            fields_type: Some("FieldsV1".into()),
            ..ManagedFieldsEntry::default()
        });
    let fields = own.fields_v1.get_or_insert_with(|| FieldsV1(json!({})));
    for spec in claimed {
        add_fields(&mut fields.0, json!({"f:spec": spec}));
    }
    others.retain(|entry| {
        entry
            .fields_v1
            .as_ref()
            .is_some_and(|fields| fields.0 != json!({}))
    });
    others.push(own);
    Some(others)
}

fn add_fields(set: &mut Value, more: Value) {
    if let (Value::Object(set), Value::Object(more)) = (set, more) {
        for (key, children) in more {
            add_fields(set.entry(key).or_insert(json!({})), children);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::tests::built;

    /// `desired` as a server would hold it: with a default added, and stamped.
    fn stored(desired: &DaemonSet) -> DaemonSet {
        let mut live = desired.clone();
        live.spec.as_mut().unwrap().revision_history_limit = Some(10);
        let stamp = stamp(desired, &live);
        live.annotations_mut()
            .insert(STAMP_ANNOTATION.into(), stamp);
        live
    }

    #[test]
    fn defaults_and_other_labels_are_not_drift() {
        let desired = built(json!({})).daemon_set;
        let mut live = stored(&desired);
        live.labels_mut().insert("team".into(), "a".into());
        assert_eq!(compare(&desired, &live), State::Current);
    }

    #[test]
    fn an_edit_is_drift_and_a_new_spec_is_not() {
        let desired = built(json!({})).daemon_set;
        let edits: [fn(&mut DaemonSet); 3] = [
            |live| live.spec.as_mut().unwrap().min_ready_seconds = Some(9),
            |live| live.labels_mut().clear(),
            |live| live.owner_references_mut().clear(),
        ];
        for edit in edits {
            let mut live = stored(&desired);
            edit(&mut live);
            assert_eq!(compare(&desired, &live), State::Drifted);
        }
        let newer = built(json!({"agent": {"image": "other"}})).daemon_set;
        assert_eq!(compare(&newer, &stored(&desired)), State::Outdated);
        assert_eq!(compare(&desired, &desired), State::Outdated);
    }

    #[test]
    fn a_services_own_annotations_are_guarded_and_others_are_not() {
        let inputs = json!([{"name": "a", "http": {"port": 80}}]);
        let fields = json!({"inputs": inputs, "service": {"annotations": {"a": "b"}}});
        let desired = built(fields).service.unwrap();
        let mut live = desired.clone();
        live.spec.as_mut().unwrap().cluster_ip = Some("10.0.0.9".into());
        let stamp = stamp(&desired, &live);
        live.annotations_mut()
            .extend([(STAMP_ANNOTATION.into(), stamp), ("c".into(), "d".into())]);
        assert_eq!(compare(&desired, &live), State::Current);
        live.annotations_mut().insert("a".into(), "other".into());
        assert_eq!(compare(&desired, &live), State::Drifted);
    }

    #[test]
    fn only_the_spec_is_claimed() {
        let entry = |manager, operation, fields| json!({"manager": manager, "operation": operation, "fieldsV1": fields});
        let mut live = DaemonSet::default();
        live.metadata.managed_fields = serde_json::from_value(json!([
            entry(
                FIELD_MANAGER,
                "Apply",
                json!({"f:spec": {"f:template": {"f:a": {}}}})
            ),
            entry(
                "edit",
                "Update",
                json!({"f:spec": {"f:template": {"f:b": {}}}, "f:metadata": {}})
            ),
            entry("patch", "Update", json!({"f:spec": {"f:c": {}}})),
        ]))
        .unwrap();
        live.metadata.managed_fields = claim_spec(&live);
        let expected = json!([
            entry("edit", "Update", json!({"f:metadata": {}})),
            entry(
                FIELD_MANAGER,
                "Apply",
                json!({"f:spec": {"f:template": {"f:a": {}, "f:b": {}}, "f:c": {}}})
            ),
        ]);
        assert_eq!(json!(live.metadata.managed_fields), expected);
        assert_eq!(claim_spec(&live), None);
    }
}
