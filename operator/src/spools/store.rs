//! The ledger's ConfigMap, and the pods and the configuration that belong to it.
//!
//! The pipeline owns none of them, since a foreground deletion would take them away.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{ListParams, PostParams};
use kube::{Resource, ResourceExt};
use spoolship_crds::ledger::Ledger;
use spoolship_crds::{PIPELINE_LABEL, ROLE_LABEL, role};

use super::plan::Plan;
use crate::apply::delete_config_map;
use crate::build::Templates;
use crate::error::Error;
use crate::pods::{self, unless_done_before};
use crate::reconcile::Context;

/// Of each kind in one pass, so that status keeps up in a large cluster.
const MAX_POD_WRITES: usize = 200;
const CONCURRENT_POD_WRITES: usize = 8;
/// The ledger is written whole, so a large one is written less often.
const PAUSE_PER_NODE: Duration = Duration::from_micros(500);

pub struct Store<'a> {
    context: &'a Context,
    pipeline: String,
    /// Has a uid if it exists.
    metadata: ObjectMeta,
    pub stored: Ledger,
}

impl<'a> Store<'a> {
    pub async fn read(
        context: &'a Context,
        pipeline: String,
        wanted: ObjectMeta,
    ) -> Result<Self, Error> {
        let live = context
            .config_maps
            .get_opt(wanted.name.as_deref().unwrap_or_default())
            .await;
        let live = live.map_err(Error::api("read the ledger of spools"))?;
        let data = live.as_ref().and_then(|live| live.data.as_ref());
        Ok(Self {
            context,
            pipeline,
            stored: data.map(Ledger::decode).unwrap_or_default(),
            metadata: live.map_or(wanted, |live| live.metadata),
        })
    }

    /// Fails if another has written since it was read.
    pub async fn write(&mut self, ledger: &Ledger) -> Result<(), Error> {
        if *ledger == self.stored || (ledger.nodes.is_empty() && self.metadata.uid.is_none()) {
            return Ok(());
        }
        let config_map = ConfigMap {
            metadata: self.metadata.clone(),
            data: Some(ledger.encode()),
            ..ConfigMap::default()
        };
        let (api, params) = (&self.context.config_maps, PostParams::default());
        self.context.metrics.count_write("configmaps");
        let written = match self.metadata.uid {
            Some(_) => {
                api.replace(&config_map.name_any(), &params, &config_map)
                    .await
            }
            None => api.create(&params, &config_map).await,
        };
        self.metadata = written
            .map_err(Error::api("write the ledger of spools"))?
            .metadata;
        self.stored = ledger.clone();
        tokio::time::sleep(PAUSE_PER_NODE * ledger.nodes.len() as u32).await;
        Ok(())
    }

    /// Deletes it unless it still names a node.
    pub async fn close(&self) -> Result<(), Error> {
        self.prune_configurations(None).await?;
        match (&self.metadata.name, &self.metadata.uid) {
            (Some(name), Some(_)) if self.stored.nodes.is_empty() => {
                delete_config_map(self.context, name).await
            }
            _ => Ok(()),
        }
    }

    /// Returns whether that was all of the plan.
    pub async fn carry_out(&self, plan: &Plan, templates: &Templates) -> Result<bool, Error> {
        let deletions = stream::iter(plan.delete.iter().take(MAX_POD_WRITES)).map(Ok);
        let delete = |pod| pods::delete(self.context, pod);
        let deleted = deletions.try_for_each_concurrent(CONCURRENT_POD_WRITES, delete);
        deleted.await.map_err(Error::api("delete a pod"))?;
        if !plan.create.is_empty() {
            self.create_pods(plan, templates).await?;
        } else if !plan.delete.is_empty() && plan.waits.is_empty() {
            self.prune_configurations(None).await?;
        }
        Ok(plan.create.len().max(plan.delete.len()) <= MAX_POD_WRITES)
    }

    async fn create_pods(&self, plan: &Plan, templates: &Templates) -> Result<(), Error> {
        let (context, params) = (self.context, PostParams::default());
        let ledger = ConfigMap {
            metadata: self.metadata.clone(),
            ..ConfigMap::default()
        };
        let Some(controller) = ledger.controller_owner_ref(&()) else {
            return Ok(());
        };
        let drains = plan.create.iter().any(|(_, task)| task.drains());
        if let Some(mut config_map) = templates.config_map.clone().filter(|_| drains)
            && !self
                .prune_configurations(config_map.metadata.name.as_deref())
                .await?
        {
            config_map.owner_references_mut().push(controller.clone());
            context.metrics.count_write("configmaps");
            let created = context.config_maps.create(&params, &config_map).await;
            unless_done_before(created).map_err(Error::api("create the drain's ConfigMap"))?;
        }
        let wanted = plan.create.iter().take(MAX_POD_WRITES);
        let pods = wanted.filter_map(|(node, task)| templates.pod(*task, node, &controller));
        let creations = stream::iter(Vec::from_iter(pods)).map(Ok);
        let create = |pod| async move { pods::create(context, &pod).await };
        let created = creations.try_for_each_concurrent(CONCURRENT_POD_WRITES, create);
        created.await.map_err(Error::api("create a pod"))
    }

    /// Deletes the drains' configurations but the one to keep. Returns whether that one exists.
    async fn prune_configurations(&self, keep: Option<&str>) -> Result<bool, Error> {
        let labels = format!(
            "{PIPELINE_LABEL}={},{ROLE_LABEL}={}",
            self.pipeline,
            role::DRAIN
        );
        let all = self
            .context
            .config_maps
            .list_metadata(&ListParams::default().labels(&labels))
            .await;
        let mut exists = false;
        for name in all
            .map_err(Error::api("list ConfigMaps"))?
            .iter()
            .map(ResourceExt::name_any)
        {
            match keep == Some(&name) {
                true => exists = true,
                false => delete_config_map(self.context, &name).await?,
            }
        }
        Ok(exists)
    }
}
