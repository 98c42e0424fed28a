//! Certificates from the lab's private authorities. `e2e/lab/pki.sh` says what they are good for.

use std::path::PathBuf;

use anyhow::Result;

use crate::lab::Lab;

/// Three PEM files.
pub struct Identity {
    /// The certificate of the authority that signed it.
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    /// A new key and certificate for `CN=name`. The authority is made when it is first named.
    pub fn issue(lab: &Lab, authority: &str, name: &str) -> Result<Self> {
        lab.script("pki.sh", &["issue", authority, name])?;
        let ca = authority_file(lab, authority);
        Ok(Self {
            certificate: ca.with_file_name(format!("{name}.pem")),
            key: ca.with_file_name(format!("{name}.key")),
            ca,
        })
    }
}

pub fn authority_file(lab: &Lab, authority: &str) -> PathBuf {
    lab.folder().join("pki").join(authority).join("ca.pem")
}
