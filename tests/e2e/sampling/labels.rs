//! Labels from real cgroups and namespaces, and the settings that add labels and choose processes by them.

use std::collections::BTreeMap;
use std::sync::Arc;

use profiler_tests::{Cgroup, Daemon, Namespace, Scratch};

const DOCKER_ID: &str = "5d1e7a90c3b24f685d1e7a90c3b24f685d1e7a90c3b24f685d1e7a90c3b24f68";
const CART_ID: &str = "b8046c2fe9d1357ab8046c2fe9d1357ab8046c2fe9d1357ab8046c2fe9d1357a";
const POD_UID: &str = "2f9b6c1e_7a40_4d85_b3e2_91c07d5a8f64";

type Labels = BTreeMap<String, String>;

/// Builds one program and copies it to each of `names`.
fn programs(names: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("gcc -O2 -w $PROGRAMS/chain.c -o chain; for name in {names}; do cp chain $name; done"));
    scratch
}

/// Waits until the history has samples in the program's hot function, and returns the labels of each.
fn labels_of(daemon: &Daemon, comm: &str) -> Vec<Labels> {
    daemon.wait_for(&format!("samples of {comm}"), |daemon| {
        let json =
            daemon.get(&format!(r#"/api/v1/profile?format=json&from=now-1h&match={{comm="{comm}"}}"#)).ok().json();
        let entry = |table: &str, index: &serde_json::Value| Some(&json[table][index.as_u64()? as usize]);
        let hot = json["samples"].as_array()?.iter().filter_map(|sample| {
            let leaf = entry("frames", &entry("stacks", &sample[0])?[1])?;
            (leaf["name"] == "hot").then(|| serde_json::from_value(entry("label_sets", &sample[1])?.clone()).ok())?
        });
        Some(hot.collect::<Vec<_>>()).filter(|labels| !labels.is_empty())
    })
}

/// An empty value means that the label must be missing.
#[track_caller]
fn assert_labels(daemon: &Daemon, comm: &str, expected: &[(&str, &str)]) {
    for labels in labels_of(daemon, comm) {
        for (name, value) in expected {
            assert_eq!(labels.get(*name).map_or("", String::as_str), *value, "{name} in {labels:?}");
        }
    }
}

/// A namespace whose `/var` holds what Docker and the kubelet would have written.
fn host_with_runtimes(scratch: &Scratch) -> Arc<Namespace> {
    let namespace = Arc::new(Namespace::new());
    let script = format!(
        r#"mount -t tmpfs none /var/lib; mount -t tmpfs none /var/log
           mkdir -p /var/lib/docker/containers/{DOCKER_ID} /var/log/containers
           echo '{{"Name":"/orders-db"}}' > /var/lib/docker/containers/{DOCKER_ID}/config.v2.json
           ln -s ../pods/0.log /var/log/containers/cart-5d9f_shop_cart-api-{CART_ID}.log"#
    );
    assert!(namespace.spawn(scratch, &script).wait().success());
    namespace
}

#[test]
fn processes_that_have_exited_keep_their_unit_container_and_pod() {
    for top in Cgroup::in_each_version() {
        let scratch = programs("in_unit in_docker in_pod in_session");
        let system = top.child("system.slice");
        let (unit, docker) = (system.child("billing.service"), system.child(&format!("docker-{DOCKER_ID}.scope")));
        let pod = top.child(&format!("kubepods-burstable-pod{POD_UID}.slice"));
        let (cart, session) = (pod.child(&format!("cri-containerd-{CART_ID}.scope")), top.child("session-3.scope"));
        let daemon = Daemon::builder(&scratch).namespace(&host_with_runtimes(&scratch)).start();

        // As in a real container, these namespaces hide the process's cgroup and the runtimes' files from it.
        let contained = "exec unshare --pid --cgroup --fork --mount-proc sh -c 'mount -t tmpfs none /var; exec $0 300'";
        daemon.sh(&unit.script("echo $$ > pid; exec ./in_unit 300"));
        daemon.sh(&docker.script(&format!("{contained} ./in_docker")));
        daemon.sh(&cart.script(&format!("{contained} ./in_pod")));
        daemon.sh(&session.script("exec ./in_session 300"));
        drop((unit, docker, cart, session));

        let (pid, exe) = (scratch.read("pid"), scratch.join("in_unit"));
        assert_labels(&daemon, "in_unit", &[("service", "billing"), ("systemd_unit", "billing.service")]);
        assert_labels(&daemon, "in_unit", &[("pid", pid.trim()), ("exe", exe.to_str().unwrap()), ("container", "")]);
        assert_labels(&daemon, "in_docker", &[("service", "orders-db"), ("container", "orders-db"), ("pod", "")]);
        assert_labels(&daemon, "in_docker", &[("container_id", DOCKER_ID)]);
        assert_labels(&daemon, "in_pod", &[("service", "cart-api"), ("container", "cart-api")]);
        assert_labels(&daemon, "in_pod", &[("pod", "cart-5d9f"), ("namespace", "shop"), ("container_id", CART_ID)]);
        assert_labels(&daemon, "in_session", &[("service", "in_session"), ("systemd_unit", "session-3.scope")]);
    }
}

#[test]
fn a_daemon_with_a_root_of_its_own_follows_the_hosts_absolute_links() {
    let scratch = programs("in_docker");
    let top = Cgroup::in_each_version().remove(0);
    let docker = top.child(&format!("docker-{DOCKER_ID}.scope"));
    let host = host_with_runtimes(&scratch);
    let moved = "mv /var/lib/docker /var/log/disk; ln -s /var/log/disk /var/lib/docker";
    assert!(host.spawn(&scratch, moved).wait().success());
    let contained = ["unshare", "--mount", "sh", "-c", r#"mount -t tmpfs none /var/log && exec "$@""#, "sh"];
    let daemon = Daemon::builder(&scratch).namespace(&host).under(&contained).start();
    daemon.sh(&docker.script("exec ./in_docker 200"));
    assert_labels(&daemon, "in_docker", &[("container", "orders-db")]);
}

#[test]
fn processes_that_live_for_milliseconds_have_their_unit() {
    let scratch = programs("brief");
    let top = Cgroup::in_each_version().remove(0);
    let unit = top.child("cron.service");
    let daemon = Daemon::builder(&scratch).config("frequency = 997\ncpu_ceiling_percent = 0").start();
    daemon.sh(&unit.script("for i in $(seq 100); do ./brief 1; done"));
    assert_labels(&daemon, "brief", &[("service", "cron"), ("systemd_unit", "cron.service")]);
}

#[test]
fn static_labels_are_added_and_arguments_and_environment_are_not_exposed() {
    let scratch = programs("app");
    let builder = Daemon::builder(&scratch).config("[labels]\nregion = 'north'\nrack = 'from-the-file'");
    let daemon = builder.env("PROFILERD_LABEL", "rack=r2,row=b").start();
    daemon.sh("KEY=secret-variable exec -a secret-name ./app 300 secret-argument");
    assert_labels(&daemon, "app", &[("region", "north"), ("rack", "r2"), ("row", "b")]);
    scratch.profilerd(&["run", "--label", "pod=mine", "--", "true"]).assert_failure(2, &["sets this label itself"]);
    for path in ["/api/v1/profile?format=json&from=now-1h", "/api/v1/labels", "/debug/cache", "/metrics"] {
        assert!(!daemon.get(path).ok().text().contains("secret"), "{path}");
    }
}

#[test]
fn a_service_has_the_name_that_it_was_started_by_or_that_of_its_script() {
    let scratch = programs("redis-check-rdb");
    scratch.sh(r#"for name in redis-server cache-with-a-long-name early; do ln -s redis-check-rdb $name; done
        echo 'sum(range(15_000_000))' | tee report.py > nightly.py
        { echo '#!/usr/bin/env python3'; cat report.py; } > billing; chmod +x billing
        echo '$0 = "secret title"; $sum += $_ for 1..5e6' > retitled.pl
        echo 'class Till { public static void main(String[] a) { } }' > Till.java
        javac -J-XX:TieredStopAtLevel=1 Till.java; jar -J-XX:TieredStopAtLevel=1 cfe till.jar Till Till.class"#);
    let top = Cgroup::in_each_version().remove(0);
    let (session, namespace) = (top.child("session-1.scope"), Arc::new(Namespace::new()));
    let early = namespace.spawn(&scratch, &session.script("exec nice ./early 1000000"));
    let daemon =
        Daemon::builder(&scratch).namespace(&namespace).config("frequency = 499\ncpu_ceiling_percent = 0").start();
    assert_labels(&daemon, "early", &[("service", "early")]);
    drop(early);
    daemon.sh(&session.script(
        "export PATH=/usr/bin:$PATH; ./redis-server 100 secret; (exec -a secret ./cache-with-a-long-name 100)
         python3 -X secret report.py secret; python3 -Bm nightly secret; ./billing secret
         python3 -c 'sum(range(15_000_000))' secret; perl retitled.pl
         java -Xshare:off -cp .:secret Till secret; java -Xshare:off -Dkey=secret -jar till.jar secret",
    ));
    daemon.wait_rounds(2);
    let labels = daemon.get("/api/v1/labels").ok().json()["labels"]["service"].clone();
    let services: Vec<_> = labels.as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect();
    for name in
        ["redis-server", "cache-with-a-long-name", "report.py", "nightly", "billing", "python3", "Till", "till.jar"]
    {
        assert!(services.contains(&name), "no {name} in {services:?}");
    }
    assert!(services.contains(&"retitled.pl") || services.contains(&"perl"), "{services:?}");
    assert!(!services.iter().any(|name| name.contains("secret")), "{services:?}");
    let of_script = daemon.profile(r#"from=now-1h&match={service=~"python.*"}"#);
    of_script.assert_absent(".*(report.py|nightly.py|billing).*");
}

#[test]
fn selectors_choose_the_processes_until_a_reload() {
    let scratch = programs("app_kept app_dropped unlisted");
    let config = r#"include = ['{comm=~"app_.*"}']
                    exclude = ['{comm="app_dropped"}']"#;
    let daemon = Daemon::builder(&scratch).config(config).start();
    let _others = [daemon.spawn("exec ./app_dropped 1000000"), daemon.spawn("exec ./unlisted 1000000")];
    daemon.sh("./app_kept 500");
    labels_of(&daemon, "app_kept");
    daemon.wait_rounds(2);
    let profile = daemon.profile("from=now-1h");
    assert_eq!(profile.of("app_kept").total(), profile.total(), "{profile}");

    // Both excluded programs are busy, so this counter would grow if their samples were still being unwound.
    let unwound = daemon.metric("profilerd_samples_total");
    daemon.wait_rounds(2);
    assert!(daemon.metric("profilerd_samples_total") - unwound < 10.0);

    daemon.reload("");
    labels_of(&daemon, "app_dropped");
    labels_of(&daemon, "unlisted");
}
