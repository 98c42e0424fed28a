//! What an agent has mounted: its spool, and read-only its manifest, the folders that its inputs
//! name and the Secrets and ConfigMaps that its inputs and outputs name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, HostPathVolumeSource, KeyToPath, SecretVolumeSource, Volume, VolumeMount,
};
use kube::ResourceExt;
use spoolship_crds::{
    AGENT_CONFIG_DIR, AGENT_CONFIG_MAPS_DIR, AGENT_DATA_DIR, AGENT_SECRETS_DIR, Input, InputKind,
    Location, Output, ShipperPipeline, ShipperPipelineSpec, fixed_folder,
};

use crate::settings::Settings;

/// The agent runs as root, which owns the files.
const OWNER_READS: i32 = 0o400;

pub fn all(
    pipeline: &ShipperPipeline,
    settings: &Settings,
    config_map: String,
) -> Vec<(Volume, VolumeMount)> {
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
    for (index, folder) in input_folders(&pipeline.spec.inputs, settings)
        .into_iter()
        .enumerate()
    {
        volumes.push(mounted(
            host_folder(format!("logs-{index}"), folder),
            folder,
            true,
        ));
    }
    volumes.extend(credentials(&pipeline.spec));
    volumes
}

/// The folder that holds every pipeline's spool, writable.
pub fn spools(host_path: &str, mount_path: &str) -> (Volume, VolumeMount) {
    mounted(
        host_folder("spools".into(), Path::new(host_path)),
        Path::new(mount_path),
        false,
    )
}

/// Each is optional, so that a missing object or key never stops the pod, and is mounted as a
/// folder, since kubelet never updates a `subPath`. Only the keys that are named reach the pod.
fn credentials(spec: &ShipperPipelineSpec) -> Vec<(Volume, VolumeMount)> {
    let mut secrets = BTreeMap::<&str, BTreeSet<&str>>::new();
    let mut config_maps = secrets.clone();
    let of_inputs = spec.inputs.iter().flat_map(Input::locations);
    for location in of_inputs.chain(spec.outputs.iter().flat_map(Output::locations)) {
        let (objects, named) = match location {
            Location::Secret(named) => (&mut secrets, named),
            Location::ConfigMap(named) => (&mut config_maps, named),
            Location::File(_) => continue,
        };
        objects.entry(&named.name).or_default().insert(&named.key);
    }
    let mut volumes = Vec::new();
    // Numbered, since an object's name can be too long for a volume's and can have dots.
    for (index, (name, keys)) in secrets.into_iter().enumerate() {
        let volume = Volume {
            name: format!("secret-{index}"),
            secret: Some(SecretVolumeSource {
                secret_name: Some(name.into()),
                items: Some(files(keys)),
                optional: Some(true),
                default_mode: Some(OWNER_READS),
            }),
            ..Volume::default()
        };
        volumes.push(mounted(
            volume,
            &Path::new(AGENT_SECRETS_DIR).join(name),
            true,
        ));
    }
    for (index, (name, keys)) in config_maps.into_iter().enumerate() {
        let volume = Volume {
            name: format!("configmap-{index}"),
            config_map: Some(ConfigMapVolumeSource {
                name: name.into(),
                items: Some(files(keys)),
                optional: Some(true),
                default_mode: Some(OWNER_READS),
            }),
            ..Volume::default()
        };
        volumes.push(mounted(
            volume,
            &Path::new(AGENT_CONFIG_MAPS_DIR).join(name),
            true,
        ));
    }
    volumes
}

fn files(keys: BTreeSet<&str>) -> Vec<KeyToPath> {
    let file = |key: &str| KeyToPath {
        key: key.into(),
        path: key.into(),
        mode: None,
    };
    keys.into_iter().map(file).collect()
}

/// A folder inside another is left out: it is visible already, and a mount point cannot be made
/// within a read-only mount.
fn input_folders<'a>(inputs: &'a [Input], settings: &'a Settings) -> Vec<&'a Path> {
    let mut folders = BTreeSet::new();
    for kind in inputs.iter().filter_map(Input::kind) {
        match kind {
            InputKind::Containers(containers) => {
                folders.insert(Path::new(containers.root()));
                // Under Docker, the files in the root are links to there.
                folders.extend(settings.agent_docker_logs.as_deref());
            }
            InputKind::Files(files) => {
                folders.extend(files.paths.iter().map(|glob| Path::new(fixed_folder(glob))))
            }
            InputKind::Http(_) | InputKind::Beats(_) | InputKind::Kafka(_) | InputKind::Amqp(_) => {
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
