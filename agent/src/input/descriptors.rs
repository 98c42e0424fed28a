//! Shares the process's descriptors out, so that connections cannot take what log files need.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use spoolship_crds::Input;

/// Descriptors left for the spool, the outputs and the server.
const SPARE_DESCRIPTORS: u64 = 256;

pub struct Shares {
    pub log_files: usize,
    pub per_listener: usize,
}

impl Shares {
    /// Listeners get a third between them, if there are any.
    pub fn among(inputs: &[Input]) -> Self {
        let listens = |input: &&Input| input.http.is_some() || input.beats.is_some();
        let listeners = inputs.iter().filter(listens).count();
        let limit = raise_limit();
        let usable = limit.saturating_sub(SPARE_DESCRIPTORS).max(limit / 4) as usize;
        let per_listener = (usable / 3).checked_div(listeners).unwrap_or(0);
        Self {
            log_files: usable - per_listener * listeners,
            per_listener,
        }
    }
}

/// Raises the limit on descriptors as far as is allowed, and returns it.
fn raise_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(1 << 16, |maximum| maximum.min(1 << 16));
    let current = current.unwrap_or(wanted);
    let raised = Rlimit {
        current: Some(wanted),
        maximum,
    };
    match current < wanted && setrlimit(Resource::Nofile, raised).is_ok() {
        true => wanted,
        false => current,
    }
}
