//! The API server's audit log, which holds every request made with a service account.

use std::fs;

use anyhow::Result;
use serde_json::Value;

use crate::lab::Lab;

/// A request that asked for a change, whether or not it made one.
#[derive(Clone, Debug)]
pub struct Write {
    pub user: String,
    /// The pod whose token was used.
    pub pod: String,
    pub verb: String,
    /// As in RBAC: `daemonsets`, `shipperpipelines/status`.
    pub resource: String,
    pub name: String,
}

/// Every write by the operator or an agent since the lab started, oldest first, but for those
/// to the Lease, which the leader renews all the time.
pub fn writes(lab: &Lab) -> Result<Vec<Write>> {
    let log = fs::read_to_string(lab.folder().join("audit.log"))?;
    let mut writes = Vec::new();
    for line in log.split_inclusive('\n').filter(|l| l.ends_with('\n')) {
        let entry: Value = serde_json::from_str(line)?;
        let field = |pointer| entry.pointer(pointer).and_then(Value::as_str).unwrap_or("");
        let is_read = matches!(field("/verb"), "get" | "list" | "watch");
        if is_read || field("/objectRef/resource") == "leases" {
            continue;
        }
        let resource = match (
            field("/objectRef/resource"),
            field("/objectRef/subresource"),
        ) {
            (resource, "") => resource.into(),
            (resource, part) => format!("{resource}/{part}"),
        };
        writes.push(Write {
            user: field("/user/username").into(),
            pod: field("/user/extra/authentication.kubernetes.io~1pod-name/0").into(),
            verb: field("/verb").into(),
            resource,
            name: field("/objectRef/name").into(),
        });
    }
    Ok(writes)
}
