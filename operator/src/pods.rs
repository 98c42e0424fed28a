//! Creates and deletes the pods that the operator runs itself.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, PostParams, Preconditions};

use crate::apply::unless_gone;
use crate::reconcile::Context;

/// A pod to delete. With its UID, a later pod of the same name is safe.
#[derive(Debug, PartialEq, Eq)]
pub struct Deletion {
    pub pod: String,
    pub uid: String,
    /// Its node has gone, so no kubelet will confirm its end.
    pub is_forced: bool,
}

/// Creates the pod, in the chart's own priority class if the cluster refuses the critical one.
pub async fn create(context: &Context, pod: &Pod) -> kube::Result<()> {
    let created = create_as_given(context, pod).await;
    if matches!(&created, Err(kube::Error::Api(status)) if status.is_forbidden()) {
        let mut fallback = pod.clone();
        let spec = fallback.spec.as_mut();
        if spec.is_some_and(|spec| crate::build::lower_priority(spec, &context.settings)) {
            return create_as_given(context, &fallback).await;
        }
    }
    created
}

async fn create_as_given(context: &Context, pod: &Pod) -> kube::Result<()> {
    context.metrics.count_write("pods");
    unless_done_before(context.pods.create(&PostParams::default(), pod).await)
}

pub async fn delete(context: &Context, deletion: &Deletion) -> kube::Result<()> {
    let only_this_one = Preconditions {
        uid: Some(deletion.uid.clone()),
        resource_version: None,
    };
    let params = DeleteParams {
        grace_period_seconds: deletion.is_forced.then_some(0),
        ..DeleteParams::default().preconditions(only_this_one)
    };
    context.metrics.count_write("pods");
    let deleted = context.pods.delete(&deletion.pod, &params).await;
    unless_done_before(unless_gone(deleted))
}

/// Takes a conflict for success. Watches lag behind the operator's own writes, so one may be asked
/// for twice.
pub fn unless_done_before<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        result => result.map(drop),
    }
}
