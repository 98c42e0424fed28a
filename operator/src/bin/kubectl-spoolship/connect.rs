//! From kubectl's flags and files to a client.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use kube::Config;
use kube::config::{AuthInfo, Cluster, ExecAuthCluster, Kubeconfig, KubeconfigError};
use spoolship_crds::parse_duration;

use crate::error::Error;
use crate::proxy;

/// What `--request-timeout 0` stands for.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The kubeconfig file [default: those in $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, value_name = "URL")]
    server: Option<String>,
    /// A bearer token for the API server
    #[arg(long, global = true)]
    token: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
    /// The UID to impersonate
    #[arg(long, global = true, value_name = "UID")]
    as_uid: Option<String>,
    /// The certificate of the API server's authority
    #[arg(long, global = true, value_name = "FILE")]
    certificate_authority: Option<String>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE")]
    client_certificate: Option<String>,
    /// The client certificate's key
    #[arg(long, global = true, value_name = "FILE")]
    client_key: Option<String>,
    /// The name that the API server's certificate must have
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do not check the API server's certificate
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// How long the API server or a node may be silent; 0 for no limit
    #[arg(long, global = true, value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = parse_timeout)]
    pub request_timeout: Duration,
}

impl Connection {
    pub fn config(&self) -> Result<Config, Error> {
        let (mut cluster, mut user, namespace) = self.choose(self.read_files()?)?;
        self.override_cluster(&mut cluster);
        let Some(server) = &cluster.server else {
            let advice = "no cluster is configured; give --kubeconfig, --context or --server";
            let mut config = Config::incluster().map_err(|_| Error::Usage(advice.into()))?;
            self.override_user(&mut config.auth_info);
            return Ok(config);
        };
        // Like kubectl, send no stored credentials in the clear.
        if server.starts_with("http://") {
            user = AuthInfo::default();
        }
        self.override_user(&mut user);
        assemble(server, &cluster, user, namespace)
    }

    fn read_files(&self) -> Result<Kubeconfig, Error> {
        if let Some(path) = &self.kubeconfig {
            return read_file(path);
        }
        let paths: Vec<_> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        };
        // kubectl passes over the missing files of a list, which kube would not.
        let mut present = paths.iter().filter(|path| path.exists());
        present.try_fold(Kubeconfig::default(), |merged, path| {
            merged.merge(read_file(path)?).map_err(unusable)
        })
    }

    /// The cluster, the user and the namespace that the flags and the context name.
    fn choose(&self, file: Kubeconfig) -> Result<(Cluster, AuthInfo, Option<String>), Error> {
        let contexts = file.contexts.into_iter().map(|c| (c.name, c.context));
        let clusters = file.clusters.into_iter().map(|c| (c.name, c.cluster));
        let users = file.auth_infos.into_iter().map(|u| (u.name, u.auth_info));
        let context = pick("context", &self.context, file.current_context, contexts)?;
        Ok((
            pick("cluster", &self.cluster, Some(context.cluster), clusters)?,
            pick("user", &self.user, context.user, users)?,
            context.namespace,
        ))
    }

    fn override_cluster(&self, cluster: &mut Cluster) {
        if let Some(server) = &self.server {
            let scheme = if server.contains("://") {
                ""
            } else {
                "https://"
            };
            cluster.server = Some(format!("{scheme}{server}"));
            cluster.tls_server_name = None;
        }
        if self.certificate_authority.is_some() || self.insecure_skip_tls_verify == Some(true) {
            cluster.certificate_authority = self.certificate_authority.clone();
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = None;
        }
        replace(
            &mut cluster.insecure_skip_tls_verify,
            &self.insecure_skip_tls_verify,
        );
        replace(&mut cluster.tls_server_name, &self.tls_server_name);
    }

    fn override_user(&self, user: &mut AuthInfo) {
        if let Some(token) = &self.token {
            user.token = Some(token.as_str().into());
            (user.token_file, user.username, user.password) = (None, None, None);
            (user.exec, user.auth_provider) = (None, None);
        }
        if replace(&mut user.client_certificate, &self.client_certificate) {
            user.client_certificate_data = None;
        }
        if replace(&mut user.client_key, &self.client_key) {
            user.client_key_data = None;
        }
        replace(&mut user.impersonate, &self.as_user);
        replace(&mut user.impersonate_uid, &self.as_uid);
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
    }
}

/// Says whether the flag was given.
fn replace<T: Clone>(setting: &mut Option<T>, flag: &Option<T>) -> bool {
    if flag.is_some() {
        setting.clone_from(flag);
    }
    flag.is_some()
}

/// The entry that the flag names, or else the file. An empty one if neither does.
fn pick<T: Default>(
    kind: &str,
    flag: &Option<String>,
    in_file: Option<String>,
    mut entries: impl Iterator<Item = (String, Option<T>)>,
) -> Result<T, Error> {
    let Some(wanted) = flag.clone().or(in_file).filter(|name| !name.is_empty()) else {
        return Ok(T::default());
    };
    match entries.find(|(name, _)| *name == wanted) {
        Some((_, entry)) => Ok(entry.unwrap_or_default()),
        // A context may name a user whose credentials all come from flags.
        None if flag.is_none() && kind == "user" => Ok(T::default()),
        None => Err(Error::Usage(format!(
            "the kubeconfig has no {kind} named {wanted:?}"
        ))),
    }
}

fn read_file(path: &Path) -> Result<Kubeconfig, Error> {
    Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser would quote the file, credentials and all.
        KubeconfigError::Parse(_) => Error::Usage(format!(
            "{} is not a valid kubeconfig; `kubectl config view` says why",
            path.display()
        )),
        error => unusable(error),
    })
}

fn unusable(error: KubeconfigError) -> Error {
    Error::Usage(error.to_string())
}

/// Not left to kube, which would choose the proxy by rules of its own.
fn assemble(
    server: &str,
    cluster: &Cluster,
    mut user: AuthInfo,
    namespace: Option<String>,
) -> Result<Config, Error> {
    let url = server.parse().map_err(KubeconfigError::ParseClusterUrl);
    let mut config = Config::new(url.map_err(unusable)?);
    let loaded = ExecAuthCluster::try_from(cluster).map_err(unusable)?;
    if let Some(bundle) = &loaded.certificate_authority_data {
        let blocks = pem::parse_many(bundle).map_err(KubeconfigError::ParseCertificates);
        let blocks = blocks.map_err(unusable)?.into_iter();
        let certificates = blocks.filter(|block| block.tag() == "CERTIFICATE");
        config.root_cert = Some(certificates.map(pem::Pem::into_contents).collect());
    }
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    let variable = |name: &str| env::var(name).ok();
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref(), variable)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = cluster.tls_server_name.clone();
    config.default_namespace = namespace.unwrap_or(config.default_namespace);
    config.auth_info = user;
    Ok(config)
}

/// As for kubectl, a bare number is seconds.
fn parse_timeout(text: &str) -> Result<Duration, spoolship_crds::UnitError> {
    let seconds = text.parse().map(Duration::from_secs);
    Ok(match seconds.or_else(|_| parse_duration(text))? {
        Duration::ZERO => NO_TIMEOUT,
        timeout => timeout.min(NO_TIMEOUT),
    })
}
