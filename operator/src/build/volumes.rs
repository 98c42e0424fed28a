//! What an agent sees of its node: its spool, and read-only the folders that its inputs name.

use std::collections::BTreeSet;
use std::path::Path;

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, HostPathVolumeSource, Volume, VolumeMount,
};
use kube::ResourceExt;
use spoolship_crds::{
    AGENT_CONFIG_DIR, AGENT_DATA_DIR, Input, InputKind, ShipperPipeline, fixed_folder,
};

pub fn all(pipeline: &ShipperPipeline, config_map: String) -> Vec<(Volume, VolumeMount)> {
    let config = Volume {
        name: "config".into(),
        config_map: Some(ConfigMapVolumeSource {
            name: config_map,
            ..ConfigMapVolumeSource::default()
        }),
        ..Volume::default()
    };
    let spool = Path::new(&pipeline.spec.spool.host_path).join(pipeline.name_any());
    let mut volumes = vec![
        mounted(config, Path::new(AGENT_CONFIG_DIR), true),
        mounted(
            host_folder("spool".into(), &spool),
            Path::new(AGENT_DATA_DIR),
            false,
        ),
    ];
    for (index, folder) in input_folders(&pipeline.spec.inputs).into_iter().enumerate() {
        volumes.push(mounted(
            host_folder(format!("logs-{index}"), folder),
            folder,
            true,
        ));
    }
    volumes
}

/// A folder inside another is left out: it is visible already, and a mount point cannot be made
/// within a read-only mount.
fn input_folders(inputs: &[Input]) -> Vec<&Path> {
    let mut folders = BTreeSet::new();
    for kind in inputs.iter().filter_map(Input::kind) {
        match kind {
            InputKind::Containers(containers) => folders.extend([Path::new(containers.root())]),
            InputKind::Files(files) => {
                folders.extend(files.paths.iter().map(|glob| Path::new(fixed_folder(glob))))
            }
        }
    }
    let is_outermost = |folder: &&Path| {
        !folder
            .ancestors()
            .skip(1)
            .any(|parent| folders.contains(parent))
    };
    folders.iter().copied().filter(is_outermost).collect()
}

fn host_folder(name: String, folder: &Path) -> Volume {
    Volume {
        name,
        host_path: Some(HostPathVolumeSource {
            path: folder.display().to_string(),
            // A folder that does not exist yet must not stop the pod.
            type_: Some("DirectoryOrCreate".into()),
        }),
        ..Volume::default()
    }
}

fn mounted(volume: Volume, path: &Path, read_only: bool) -> (Volume, VolumeMount) {
    let mount = VolumeMount {
        name: volume.name.clone(),
        mount_path: path.display().to_string(),
        read_only: read_only.then_some(true),
        // Without this, a filesystem mounted below the folder would be writable.
        recursive_read_only: (read_only && volume.host_path.is_some()).then(|| "IfPossible".into()),
        ..VolumeMount::default()
    };
    (volume, mount)
}
