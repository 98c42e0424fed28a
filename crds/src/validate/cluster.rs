//! What a pipeline needs beyond the common rules to run in pods, where each input's folder is
//! mounted at the path that it has on the node.

use std::path::Path;

use super::values::reads;
use super::{Problems, credentials, network};
use crate::schema::rules;
use crate::{
    AGENT_CONFIG_DIR, AGENT_CONFIG_MAPS_DIR, AGENT_CONTAINER_NAME, AGENT_DATA_DIR,
    AGENT_SECRETS_DIR, ContainersInput, ShipperPipelineSpec, fixed_folder,
};

/// Paths that the image, the runtime or the agent needs: no mount may be above, at or below one.
const RESERVED_PATHS: &[&str] = &[
    AGENT_CONFIG_DIR,
    AGENT_DATA_DIR,
    AGENT_SECRETS_DIR,
    AGENT_CONFIG_MAPS_DIR,
    "/bin",
    "/dev",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/ssl",
    "/lib",
    "/lib64",
    "/proc",
    "/run/secrets",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/bin",
    "/var/run/secrets",
];

pub fn check(spec: &ShipperPipelineSpec, problems: &mut Problems) {
    let spools = Path::new(&spec.spool.host_path);
    let prints = spec.outputs.iter().any(|output| output.stdout.is_some());
    let pod_logs = ContainersInput::default();
    let own_log =
        Path::new(pod_logs.root()).join(format!("ns_pod_uid/{AGENT_CONTAINER_NAME}/0.log"));
    for (index, input) in spec.inputs.iter().enumerate() {
        let path = format!("spec.inputs[{index}]");
        credentials::refuse_input_files(input, &path, problems);
        network::check_in_cluster(input, &path, problems);
        if let Some(containers) = &input.containers
            && let Some(message) = mount_error(containers.root(), spools)
        {
            problems.add(format!("{path}.containers.root"), message);
        }
        let Some(files) = &input.files else { continue };
        for (index, glob) in files.paths.iter().enumerate() {
            if let Some(message) = glob_error(glob, spools) {
                problems.add(format!("{path}.files.paths[{index}]"), message);
            }
        }
        if prints && reads(files, &own_log) {
            let message = format!(
                "matches the agents' own logs, which a stdout output would feed for ever: exclude {}/**",
                pod_logs.root()
            );
            problems.add(format!("{path}.files.paths"), message);
        }
    }
    for (index, output) in spec.outputs.iter().enumerate() {
        credentials::refuse_files(output, &format!("spec.outputs[{index}]"), problems);
        if output.file.is_some() {
            problems.add(
                format!("spec.outputs[{index}].file"),
                rules::NO_FILE_OUTPUT.message,
            );
        }
    }
    if spec
        .agent
        .node_selector
        .get("kubernetes.io/os")
        .is_some_and(|os| os != "linux")
    {
        problems.add(
            "spec.agent.nodeSelector",
            "agents run only on Linux: leave out kubernetes.io/os",
        );
    }
}

fn glob_error(glob: &str, spools: &Path) -> Option<String> {
    if !is_plain_and_absolute(glob) {
        return Some(NOT_ABSOLUTE.to_owned());
    }
    let folder = fixed_folder(glob);
    // A spool's files lie at least two levels below hostPath.
    let reaches_down =
        glob.contains("**") || Path::new(glob).iter().count() > spools.iter().count() + 1;
    mount_error(folder, spools).or_else(|| {
        (spools.starts_with(folder) && reaches_down).then(|| {
            format!(
                "could match the spool's own files in {}: start from a deeper folder",
                spools.display()
            )
        })
    })
}

const NOT_ABSOLUTE: &str = "in a cluster, write an absolute path without ., .. or //";

fn is_plain_and_absolute(path: &str) -> bool {
    path.starts_with('/')
        && !path.contains("//")
        && !path.split('/').any(|part| part == "." || part == "..")
}

fn mount_error(folder: &str, spools: &Path) -> Option<String> {
    if !is_plain_and_absolute(folder) {
        return Some(NOT_ABSOLUTE.to_owned());
    }
    let overlaps = |reserved: &&&str| {
        Path::new(folder).starts_with(reserved) || Path::new(reserved).starts_with(folder)
    };
    if let Some(reserved) = RESERVED_PATHS.iter().find(overlaps) {
        return Some(format!(
            "mounting the node's {folder} would clash with the agent's own {reserved}: \
             name a folder that holds only logs, such as /var/log/app"
        ));
    }
    Path::new(folder)
        .starts_with(spools)
        .then(|| format!("{folder} is within spool.hostPath: name another folder"))
}
