//! Turns a [`Workload`] into labels, and caches the names that it finds.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use lru::LruCache;

use super::{
    Workload,
    host::{Host, Names},
    unit,
};
use crate::profile::Text;

/// Several times the number of containers that a node runs. An entry takes less than 1 KiB.
const MAX_CONTAINERS: NonZeroUsize = NonZeroUsize::new(2048).unwrap();
/// How long to wait before looking again for a name that was not found.
const MISS_LIFETIME: Duration = Duration::from_secs(5);

/// Names stay cached after their container is removed, so that its last samples still get them.
pub struct Resolver {
    host: Host,
    cache: LruCache<Workload, (Names, Instant)>,
}

impl Default for Resolver {
    /// Reads the files that process 1 sees, so that a container in the host's PID namespace needs no mounts.
    fn default() -> Self {
        let init_root = Path::new("/proc/1/root");
        Self::new(if init_root.is_dir() { init_root } else { Path::new("/") })
    }
}

impl Resolver {
    /// Looks for the runtimes' files under `root`.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { host: Host { root: root.into() }, cache: LruCache::new(MAX_CONTAINERS) }
    }

    /// Returns whichever of `container`, `container_id`, `namespace`, `pod`, `service` and `systemd_unit` are known, in
    /// that order. If `service` is missing, the caller uses the program's name. A later call may find more.
    pub fn labels(&mut self, workload: &Workload) -> Vec<(Text, Text)> {
        self.labels_at(workload, Instant::now())
    }

    fn labels_at(&mut self, workload: &Workload, now: Instant) -> Vec<(Text, Text)> {
        let names = self.names(workload, now);
        // A unit that contains a pod is the container runtime, and the pod's processes must not be named after it.
        let own_unit = workload.systemd_unit.as_deref().filter(|_| workload.pod_uid.is_none());
        let service = names.container.clone().or_else(|| unit::service_name(own_unit?).map(Text::from));
        let labels = [
            ("container", names.container),
            ("container_id", workload.container_id.clone()),
            ("namespace", names.namespace),
            ("pod", names.pod),
            ("service", service),
            ("systemd_unit", workload.systemd_unit.clone()),
        ];
        labels.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }

    fn names(&mut self, workload: &Workload, now: Instant) -> Names {
        let (container_id, pod_uid) = (workload.container_id.as_deref(), workload.pod_uid.as_deref());
        if container_id.is_none() && pod_uid.is_none() {
            return Names::default();
        }
        let mut earlier = Names::default();
        if let Some((names, read_at)) = self.cache.get(workload) {
            let missing =
                (container_id.is_some() && names.container.is_none()) || (pod_uid.is_some() && names.pod.is_none());
            if !missing || now.duration_since(*read_at) < MISS_LIFETIME {
                return names.clone();
            }
            earlier = names.clone();
        }
        let names = self.host.names(container_id, pod_uid).or(earlier);
        self.cache.put(workload.clone(), (names.clone(), now));
        names
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    const ID: &str = "90b1c2d3e4f5a6b790b1c2d3e4f5a6b790b1c2d3e4f5a6b790b1c2d3e4f5a6b7";
    const UID: &str = "0e6a4d1c-52b7-4f38-9c0d-7b1e8a3f5d24";
    const POD_CGROUP: &str = "/kubepods/burstable/pod{uid}/{id}";
    const POD_LABELS: &str = "container=cart-api namespace=shop pod=cart-5d9f service=cart-api";
    const LOG_LINK: &str = "var/log/containers/cart-5d9f_shop_cart-api-{id}.log";
    const DOCKER_STATE: &str = "var/lib/docker/containers/{id}/config.v2.json";

    fn expand(text: &str) -> String {
        text.replace("{id}", ID).replace("{uid}", UID)
    }

    fn put(root: &TempDir, path: &str, content: &str) {
        let path = root.path().join(expand(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, expand(content)).unwrap();
    }

    fn workload(cgroup: &str) -> Workload {
        Workload::from_cgroups(&expand(&format!("0::{cgroup}\n")))
    }

    /// Formats all labels except the container's ID, which comes from the cgroup.
    fn show(labels: &[(Text, Text)]) -> String {
        let named = labels.iter().filter(|(name, _)| &**name != "container_id");
        named.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    }

    fn resolve(cgroup: &str, files: &[(&str, &str)]) -> String {
        let root = TempDir::new().unwrap();
        files.iter().for_each(|(path, content)| put(&root, path, content));
        show(&Resolver::new(root.path()).labels(&workload(cgroup)))
    }

    #[test]
    fn a_service_unit_decides_the_service_and_a_session_does_not() {
        assert_eq!(resolve("/system.slice/nginx.service", &[]), "service=nginx systemd_unit=nginx.service");
        assert_eq!(resolve("/user.slice/user-0.slice/session-1.scope", &[]), "systemd_unit=session-1.scope");
        assert_eq!(resolve("/", &[]), "");
    }

    #[test]
    fn docker() {
        let state = r#"{"ID":"{id}","Config":{"Env":["KEY=secret"],"Labels":null},"Name":"/db"}"#;
        assert_eq!(resolve("/docker/{id}", &[(DOCKER_STATE, state)]), "container=db service=db");
        let moved =
            [("etc/docker/daemon.json", r#"{"data-root":"/srv"}"#), ("srv/containers/{id}/config.v2.json", state)];
        assert_eq!(resolve("/docker/{id}", &moved), "container=db service=db");
    }

    #[test]
    fn kubernetes_on_each_runtime() {
        let keys = r#"{"io.kubernetes.container.name":"cart-api","io.kubernetes.pod.name":"cart-5d9f",
            "io.kubernetes.pod.namespace":"shop"}"#;
        let docker = format!(r#"{{"Name":"/k8s_cart-api_cart-5d9f_shop_0","Config":{{"Labels":{keys}}}}}"#);
        let crio = format!(r#"{{"ociVersion":"1.0.2","annotations":{keys}}}"#);
        let containerd = r#"{"process":{"args":["cart"]},"annotations":{"io.kubernetes.cri.container-name":"cart-api",
            "io.kubernetes.cri.sandbox-name":"cart-5d9f","io.kubernetes.cri.sandbox-namespace":"shop"}}"#;
        for file in [
            (DOCKER_STATE, &*docker),
            ("run/containers/storage/overlay-containers/{id}/userdata/config.json", &*crio),
            ("run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json", containerd),
            ("run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json", containerd),
            (LOG_LINK, ""),
        ] {
            assert_eq!(resolve(POD_CGROUP, &[file]), POD_LABELS, "{}", file.0);
        }
    }

    #[test]
    fn a_pod_is_named_without_its_container_and_never_after_its_runtime() {
        let files = [("var/log/pods/shop_cart-5d9f_{uid}/cart-api/0.log", "")];
        let labels = resolve("/system.slice/containerd.service/pod{uid}/{id}", &files);
        assert_eq!(labels, "namespace=shop pod=cart-5d9f systemd_unit=containerd.service");
    }

    #[test]
    fn nerdctl() {
        let path = "run/containerd/io.containerd.runtime.v2.task/default/{id}/config.json";
        let files = [(path, r#"{"annotations":{"nerdctl/name":"cache"}}"#)];
        assert_eq!(resolve("/default/{id}", &files), "container=cache service=cache");
    }

    #[test]
    fn podman_names_come_before_the_unit() {
        for list in ["containers.json", "volatile-containers.json"] {
            let path = format!("var/lib/containers/storage/overlay-containers/{list}");
            let files = [(&*path, r#"[{"id":"00","names":["other"]},{"id":"{id}","names":["blog"]}]"#)];
            let labels = resolve("/system.slice/web.service/libpod-payload-{id}", &files);
            assert_eq!(labels, "container=blog service=blog systemd_unit=web.service");
        }
    }

    #[test]
    fn absolute_links_stay_in_the_hosts_root() {
        let docker = |name| format!(r#"{{"Name":"/{name}"}}"#);
        let (root, our_own) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let disk = our_own.path().strip_prefix("/").unwrap().display();
        put(&our_own, DOCKER_STATE, &docker("wrong"));
        put(&root, &format!("{disk}/{DOCKER_STATE}"), &docker("db"));
        put(&root, &format!("{disk}/var/log/pods/shop_cart-5d9f_{{uid}}/0.log"), "");
        std::os::unix::fs::symlink(our_own.path().join("var"), root.path().join("var")).unwrap();
        let labels = Resolver::new(root.path()).labels(&workload(POD_CGROUP));
        assert_eq!(show(&labels), "container=db namespace=shop pod=cart-5d9f service=db");
    }

    #[test]
    fn broken_files_give_no_names() {
        for content in ["", r#"{"Name":"/d"#, r#"{"Name":7}"#, r#"{"Name":"/"}"#] {
            assert_eq!(resolve("/docker/{id}", &[(DOCKER_STATE, content)]), "");
        }
        let root = TempDir::new().unwrap();
        put(&root, DOCKER_STATE, "");
        let path = root.path().join(expand(DOCKER_STATE));
        fs::remove_file(&path).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
        assert_eq!(Resolver::new(root.path()).labels(&workload("/docker/{id}")), [("container_id".into(), ID.into())]);
    }

    #[test]
    fn a_missing_name_is_retried_and_a_found_name_stays_cached() {
        let root = TempDir::new().unwrap();
        let (mut resolver, pod, start) = (Resolver::new(root.path()), workload(POD_CGROUP), Instant::now());
        assert_eq!(show(&resolver.labels_at(&pod, start)), "");
        put(&root, LOG_LINK, "");
        assert_eq!(show(&resolver.labels_at(&pod, start + MISS_LIFETIME / 2)), "");
        assert_eq!(show(&resolver.labels_at(&pod, start + MISS_LIFETIME)), POD_LABELS);
        root.close().unwrap();
        assert_eq!(show(&resolver.labels_at(&pod, start + MISS_LIFETIME * 1000)), POD_LABELS);
    }
}
