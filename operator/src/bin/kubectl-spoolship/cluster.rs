//! The API server, and the namespace in which the agents run.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use spoolship_crds::{PIPELINE_LABEL, ShipperPipeline};
use tokio::time::timeout;

use crate::connect::Connection;
use crate::error::Error;

/// Where the README installs the chart.
const USUAL_NAMESPACE: &str = "spoolship";
/// A page is held whole, as text and as objects.
const PAGE_SIZE: u32 = 250;

pub struct Cluster {
    pub client: Client,
    /// Where the agents run.
    pub namespace: String,
    /// How long the API server or a node may be silent.
    pub patience: Duration,
}

impl Cluster {
    /// Looks for the agents' namespace unless it is given.
    pub async fn open(connection: &Connection, namespace: Option<&String>) -> Result<Self, Error> {
        let client = Client::try_from(connection.config()?);
        let mut cluster = Self {
            client: client.map_err(|error| Error::failed("use the kubeconfig", &error))?,
            namespace: namespace.cloned().unwrap_or_default(),
            patience: connection.request_timeout,
        };
        if namespace.is_none() {
            cluster.namespace = cluster.find_namespace().await?;
        }
        Ok(cluster)
    }

    /// The objects of one kind in the agents' namespace.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Words a right, such as `list pods`, in the agents' namespace.
    pub fn right(&self, verb_and_resource: &str) -> String {
        format!("{verb_and_resource} in the namespace {}", self.namespace)
    }

    /// Makes a request that needs `right`, which a refusal names.
    pub async fn call<T>(
        &self,
        right: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        match timeout(self.patience, request).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                // Without the object's name, the refusals of all nodes are one.
                let words = status.message.split_once(" is forbidden: ");
                Err(Error::Forbidden {
                    right: right.into(),
                    words: words.map_or(&*status.message, |(_, why)| why).into(),
                })
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 401 => Err(Error::Failed(
                "the API server does not accept your credentials; log in again".into(),
            )),
            Ok(Err(kube::Error::Api(status))) => Err(Error::Failed(status.message)),
            Ok(Err(error)) => Err(Error::failed("reach the API server", &error)),
            Err(_) => Err(self.silence()),
        }
    }

    pub fn silence(&self) -> Error {
        Error::Failed(format!("no answer in {:?}", self.patience))
    }

    /// Shows each object that has the labels, a page at a time.
    pub async fn visit<K: Clone + Debug + DeserializeOwned>(
        &self,
        right: &str,
        labels: &str,
        list: impl AsyncFn(&ListParams) -> kube::Result<kube::api::ObjectList<K>>,
        mut visit: impl FnMut(K),
    ) -> Result<(), Error> {
        let mut params = ListParams::default().labels(labels).limit(PAGE_SIZE);
        loop {
            let page = self.call(right, list(&params)).await?;
            page.items.into_iter().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// All pipelines, or the one of this name.
    pub async fn pipelines(&self, name: Option<&str>) -> Result<Vec<DynamicObject>, Error> {
        // Untyped, so that a spec that is newer than this program does no harm.
        let resource = ApiResource::erase::<ShipperPipeline>(&());
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &resource);
        let mut objects = Vec::new();
        if let Some(name) = name {
            let found = self.call("get shipperpipelines", api.get_opt(name)).await?;
            objects.push(found.ok_or_else(|| {
                let advice = "`kubectl get shipperpipelines` lists them";
                Error::Failed(format!("there is no pipeline named {name}; {advice}"))
            })?);
        } else {
            let list = async |params: &ListParams| api.list(params).await;
            let keep = |object| objects.push(object);
            self.visit("list shipperpipelines", "", list, keep).await?;
        }
        Ok(objects)
    }

    /// Anyone can put the label on objects of their own, so several namespaces are not chosen from.
    async fn find_namespace(&self) -> Result<String, Error> {
        // ConfigMaps are far fewer than pods, and are there when no pod is.
        let mut found = self.namespaces_with::<ConfigMap>().await?;
        if found.is_empty() {
            found = self.namespaces_with::<Pod>().await?;
        }
        if found.len() > 1 {
            return Err(Error::Usage(format!(
                "the namespaces {} all have objects labelled {PIPELINE_LABEL}; name the \
                 operator's with --agent-namespace",
                Vec::from_iter(found).join(", ")
            )));
        }
        if let Some(namespace) = found.pop_first() {
            return Ok(namespace);
        }
        for namespace in [USUAL_NAMESPACE, self.client.default_namespace()] {
            let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
            let one = ListParams::default().labels(PIPELINE_LABEL).limit(1);
            match self.call("list pods", pods.list_metadata(&one)).await {
                Ok(pods) if !pods.items.is_empty() => return Ok(namespace.into()),
                Ok(_) | Err(Error::Forbidden { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        // What is wrong shows at the next request, whose error names the flag.
        Ok(USUAL_NAMESPACE.into())
    }

    /// None, for a user who may not list them in all namespaces.
    async fn namespaces_with<K>(&self) -> Result<BTreeSet<String>, Error>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let (api, mut found) = (Api::<K>::all(self.client.clone()), BTreeSet::new());
        let list = async |params: &ListParams| api.list_metadata(params).await;
        let keep = |object: PartialObjectMeta<K>| found.extend(object.metadata.namespace);
        match self.visit("list", PIPELINE_LABEL, list, keep).await {
            Ok(()) | Err(Error::Forbidden { .. }) => Ok(found),
            Err(error) => Err(error),
        }
    }
}
