//! The lab's OpenSearch node, for a thread on the hub's network.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use ureq::http::Request;

use crate::lab::Lab;
use crate::prometheus::http_client;

pub const URL: &str = "http://127.0.0.1:9200";
const PAGE_DOCUMENTS: usize = 2000;

pub struct OpenSearch(());

impl OpenSearch {
    /// Starts it unless it runs already. It ends with the lab.
    pub fn start(lab: &Lab) -> Result<Self> {
        lab.script("opensearch.sh", &["start"])?;
        Ok(Self(()))
    }

    /// A request that must succeed. A null `body` is none.
    pub fn call(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let text = Some(&body).filter(|body| !body.is_null());
        let request = Request::builder()
            .method(method)
            .uri(format!("{URL}/{path}"))
            .header("Content-Type", "application/json")
            .body(text.map(Value::to_string).unwrap_or_default())?;
        let client = http_client();
        let request = (client.configure_request(request))
            .http_status_as_error(false)
            .timeout_global(Some(std::time::Duration::from_secs(90)));
        let mut response = client.run(request.build())?;
        let answer = response.body_mut().read_to_string()?;
        ensure!(response.status().is_success(), "{method} {path}: {answer}");
        Ok(serde_json::from_str(&answer)?)
    }

    pub fn put(&self, path: &str, body: Value) -> Result<()> {
        self.call("PUT", path, body).map(drop)
    }

    pub fn post(&self, path: &str) -> Result<()> {
        self.call("POST", path, Value::Null).map(drop)
    }

    /// A null `value` restores the default.
    pub fn set(&self, setting: &str, value: Value) -> Result<()> {
        self.put("_cluster/settings", json!({"transient": {setting: value}}))
    }

    /// Every document of the indices that match, as search hits.
    pub fn hits(&self, indices: &str) -> Result<Vec<Value>> {
        self.post(&format!("{indices}/_refresh"))?;
        let search = json!({"size": PAGE_DOCUMENTS, "sort": ["_doc"]});
        let mut page = self.call("POST", &format!("{indices}/_search?scroll=1m"), search)?;
        let mut all = Vec::new();
        loop {
            let hits = page["hits"]["hits"].as_array_mut().context("no hits")?;
            if hits.is_empty() {
                return Ok(all);
            }
            all.append(hits);
            let next = json!({"scroll": "1m", "scroll_id": page["_scroll_id"]});
            page = self.call("POST", "_search/scroll", next)?;
        }
    }
}
