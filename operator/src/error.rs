use std::io;
use std::net::SocketAddr;

/// Why the operator cannot run.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot set up a Kubernetes client: {0}")]
    Client(#[from] kube::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot wait for signals: {0}")]
    Signals(io::Error),
    #[error("cannot register metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("the Lease could not be renewed, so another operator may lead; restart to stand by")]
    LostLease,
}

/// Why a reconcile has to be tried again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {}", explain(.source))]
    Api {
        action: String,
        source: Box<kube::Error>,
    },
    #[error("DaemonSet {0} exists and selects other pods: delete it, or rename the pipeline")]
    NameTaken(String),
    #[error(
        "Service {0} exists and the operator did not make it: delete it, or rename the pipeline"
    )]
    ForeignService(String),
    #[error("the API server did not answer in time")]
    Timeout,
}

impl Error {
    /// For `map_err` on a request.
    pub fn api(action: impl Into<String>) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self::Api {
            action: action.into(),
            source: source.into(),
        }
    }

    /// Another writer was quicker, which says nothing about the pipeline's health.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Api { source, .. } if matches!(&**source, kube::Error::Api(status) if status.is_conflict()))
    }
}

fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
