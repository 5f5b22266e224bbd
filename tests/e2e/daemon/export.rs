//! The daemon's exporters, against Pyroscope's API module and the Collector's `otlpreceiver`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::LazyLock;

use profiler_tests::{
    Cgroup, Child, Daemon, Folded, Scratch, free_port, get, repository, try_get, wait_for, wait_until,
};
use regex::Regex;
use serde_json::Value;

const PROTOCOLS: [&str; 2] = ["pyroscope", "otlp"];

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = repository().join("target/tools/receiver");
    let source = repository().join("tests/receiver");
    Scratch::new().sh(&format!("go build -C {source:?} -buildvcs=false -o {program:?} ."));
    program
});

struct Receiver {
    url: String,
    _process: Child,
}

impl Receiver {
    fn start(scratch: &Scratch, port: u16) -> Self {
        Self::with_tls(scratch, port, None)
    }

    fn with_tls(scratch: &Scratch, port: u16, tls_port: Option<u16>) -> Self {
        let ports = [Some(port), tls_port].into_iter().flatten().map(|port| port.to_string());
        let process = Child::spawn(scratch.command(&*PROGRAM).args(ports));
        let url = format!("http://127.0.0.1:{port}");
        wait_until("the receiver to listen", || try_get(&format!("{url}/received"), &[]).is_ok());
        Self { url, _process: process }
    }

    fn answer(&self, with: &str) {
        PROTOCOLS.iter().for_each(|protocol| self.answer_to(protocol, with));
    }

    fn answer_to(&self, protocol: &str, with: &str) {
        get(&format!("{}/answer?protocol={protocol}&with={with}", self.url)).ok();
    }

    fn list(&self, name: &str, keep: impl Fn(&Value) -> bool) -> Vec<Value> {
        let all = get(&format!("{}/received", self.url)).json();
        all[name].as_array().unwrap().iter().filter(|item| keep(item)).cloned().collect()
    }

    fn profiles(&self, protocol: &str) -> Vec<Value> {
        self.list("profiles", |profile| profile["protocol"] == protocol)
    }

    fn requests(&self, protocol: &str) -> Vec<Value> {
        self.list("requests", |request| request["path"].as_str().unwrap().contains("Push") == (protocol == "pyroscope"))
    }

    fn stacks(&self, protocol: &str) -> Folded {
        let mut stacks = Vec::new();
        for profile in self.profiles(protocol) {
            let counts = profile["stacks"].as_object().unwrap();
            stacks.extend(counts.iter().map(|(stack, count)| (stack.clone(), count.as_u64().unwrap())));
        }
        Folded { stacks }
    }

    /// Waits until both protocols have delivered exactly the stacks of `app` in `expected`, each once.
    fn expect(&self, expected: &Folded) {
        let expected = expected.of("app");
        assert!(expected.count("hot") > 0, "{expected}");
        for protocol in PROTOCOLS {
            wait_until("the samples to arrive", || self.stacks(protocol).of("app").total() >= expected.total());
            assert_eq!(plain(&self.stacks(protocol).of("app")), plain(&expected), "{protocol}");
            let profiles = self.profiles(protocol);
            assert_eq!(profiles.iter().map(|p| p["id"].as_str()).collect::<BTreeSet<_>>().len(), profiles.len());
        }
    }
}

/// Without the marks of folded stacks, and without the offsets of unnamed frames, which OTLP has by the address.
fn plain(folded: &Folded) -> BTreeMap<String, u64> {
    let marks = Regex::new(r"_\[[kij]\]|\+0x[0-9a-f]+").unwrap();
    let mut sums = BTreeMap::new();
    for (stack, count) in &folded.stacks {
        *sums.entry(marks.replace_all(stack, "").into_owned()).or_default() += count;
    }
    sums
}

fn both(port: u16) -> String {
    PROTOCOLS.map(|protocol| format!("[export.{protocol}]\nurl = 'http://127.0.0.1:{port}'\n")).concat()
}

fn scratch_with_app() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("cc -O2 -g -Wl,--build-id=0xfeedbeef -o app $PROGRAMS/chain.c");
    LazyLock::force(&PROGRAM);
    scratch
}

/// All that the daemon serves, once the processes that have ended are in it.
fn served(daemon: &Daemon) -> Folded {
    daemon.wait_rounds(3);
    // The history is written a little after a round ends.
    daemon.wait_for("the history to hold every sample", |daemon| {
        let served = daemon.profile("from=now-1h");
        (served.total() as f64 == daemon.metric("profilerd_samples_total")).then_some(served)
    })
}

fn assert_nothing_lost(daemon: &Daemon) {
    assert_eq!(daemon.metrics().get("profilerd_export_dropped_samples_total"), Some(0.0));
    daemon.get("/healthz").ok();
}

#[test]
fn every_exporter_carries_what_the_daemon_serves() {
    let (scratch, port) = (scratch_with_app(), free_port());
    let receiver = Receiver::start(&scratch, port);
    scratch.write("secret", "sesame\n");
    let config = format!(
        "labels = {{ region = 'north' }}
         [export.pyroscope]\nurl = '{0}/'\ntenant = 'team'\nusername = 'me'\npassword_file = 'secret'
         [export.otlp]\nurl = '{0}'\nbearer_token_file = 'secret'\nheaders = {{ x-extra = 'yes' }}
         [export.directory]\npath = 'rounds'",
        receiver.url
    );
    let daemon = Daemon::builder(&scratch).config(&config).start();
    daemon.sh("./app 1500");
    let served = served(&daemon);
    receiver.expect(&served);
    wait_until("the files to hold the same", || {
        Folded::parse(&scratch.sh("$PROFILER report rounds/cpu-*.pb.gz --format folded")).of("app") == served.of("app")
    });

    let service = &daemon.get("/api/v1/labels?from=now-1h").ok().text();
    for (protocol, service_key, kind) in [
        ("pyroscope", "service_name", "cpu/nanoseconds cpu/nanoseconds"),
        ("otlp", "service.name", "samples/count cpu/nanoseconds"),
    ] {
        let profiles = receiver.profiles(protocol);
        let profile = profiles.iter().find(|profile| profile["stacks"].to_string().contains(";hot")).unwrap();
        assert!(service.contains(&profile["labels"][service_key].to_string()), "{profile} {service}");
        assert_eq!((&profile["labels"]["region"], &profile["type"]), (&"north".into(), &kind.into()));
        assert!(profile["period"].as_i64().unwrap() >= 1_000_000_000 / 97, "{profile}");
        assert!(profile["build_ids"].as_array().unwrap().contains(&"feedbeef".into()), "{profile}");
    }
    assert_eq!(receiver.profiles("pyroscope")[0]["labels"]["__name__"], "process_cpu");
    let [push, export] = PROTOCOLS.map(|protocol| receiver.requests(protocol)[0]["headers"].clone());
    assert_eq!([&push["Authorization"][0], &push["X-Scope-Orgid"][0]], ["Basic bWU6c2VzYW1l", "team"]);
    assert_eq!([&export["Authorization"][0], &export["X-Extra"][0]], ["Bearer sesame", "yes"]);
    assert_eq!([&export["Content-Type"][0], &export["Content-Encoding"][0]], ["application/x-protobuf", "gzip"]);
    assert_nothing_lost(&daemon);
}

#[test]
fn a_span_reaches_otlp_as_a_link_and_makes_no_series() {
    let (scratch, port) = (Scratch::new(), free_port());
    scratch.sh("cc -O2 -w -rdynamic $PROGRAMS/requests/spans.c -o app");
    let receiver = Receiver::start(&scratch, port);
    let daemon = Daemon::builder(&scratch).config(&both(port)).start();
    daemon.sh("./app 1000");
    let samples = served(&daemon).of("app").total();
    wait_until("the samples", || PROTOCOLS.iter().all(|it| receiver.stacks(it).of("app").total() >= samples));

    let [pushed, exported] = PROTOCOLS.map(|protocol| receiver.profiles(protocol));
    let of_samples = exported.iter().flat_map(|profile| profile["sample_labels"].as_array().unwrap());
    let links: BTreeSet<_> =
        of_samples.filter_map(|it| Some((it["link"].as_str()?, it["http_route"].as_str()))).collect();
    assert!(links.contains(&("ca000000000000000000000000000001/a000000000000001", Some("/cart"))), "{links:?}");
    assert!(links.contains(&("5e000000000000000000000000000002/b000000000000002", None)), "{links:?}");
    let resources: Vec<_> = exported.iter().map(|profile| profile["labels"].clone()).collect();
    for series in [Value::from(pushed).to_string(), Value::from(resources).to_string(), daemon.metrics().text] {
        assert!(!["trace_id", "span_id", "http_route"].iter().any(|name| series.contains(name)), "{series}");
    }
    let in_history = daemon.profile(r#"from=now-1h&match={span_id="b000000000000002"}"#);
    in_history.assert_share("rank_results", 0.95);
}

#[test]
fn nothing_is_lost_while_the_receiver_is_down_for_ten_rounds() {
    let (scratch, port) = (scratch_with_app(), free_port());
    let daemon = Daemon::builder(&scratch).args(&["--interval", "500ms"]).config(&both(port)).start();
    daemon.sh("./app 500");
    let busy = daemon.spawn("exec ./app 600000");
    daemon.wait_until("a delivery to fail", |daemon| daemon.metric("profilerd_export_retries_total") > 0.0);
    daemon.wait_rounds(10);
    assert!(daemon.metric("profilerd_export_queue_bytes") > 0.0);
    drop(busy);
    let served = served(&daemon);
    Receiver::start(&scratch, port).expect(&served);
    assert_nothing_lost(&daemon);
}

#[test]
fn nothing_is_lost_to_429_5xx_or_slow_answers() {
    let (scratch, port) = (scratch_with_app(), free_port());
    let receiver = Receiver::start(&scratch, port);
    receiver.answer("429");
    let daemon = Daemon::builder(&scratch).config(&both(port)).start();
    let busy = daemon.spawn("exec ./app 600000");
    for (answers, more) in [(["429"; 2], 2), (["500", "503"], 1), (["slowly"; 2], 2)] {
        PROTOCOLS.iter().zip(answers).for_each(|(protocol, answer)| receiver.answer_to(protocol, answer));
        let goals = PROTOCOLS.map(|protocol| (protocol, receiver.requests(protocol).len() + more));
        wait_until("more requests", || goals.iter().all(|(protocol, goal)| receiver.requests(protocol).len() >= *goal));
        daemon.wait_rounds(1);
    }
    drop(busy);
    receiver.answer("200");
    receiver.expect(&served(&daemon));
    assert_nothing_lost(&daemon);
    for protocol in PROTOCOLS {
        for pair in receiver.requests(protocol).windows(2).filter(|pair| pair[0]["status"] == 429) {
            let pause = pair[1]["millis"].as_i64().unwrap() - pair[0]["millis"].as_i64().unwrap();
            assert!(pause >= 1999, "{protocol} came back after {pause} ms, despite Retry-After: 2");
        }
    }
}

/// Takes an answer for each protocol, and returns the daemon's log.
#[track_caller]
fn assert_rejected_at_once(answers: [&str; 2]) -> String {
    let (scratch, port) = (scratch_with_app(), free_port());
    let receiver = Receiver::start(&scratch, port);
    PROTOCOLS.iter().zip(answers).for_each(|(protocol, answer)| receiver.answer_to(protocol, answer));
    let daemon = Daemon::builder(&scratch).args(&["--interval", "500ms"]).config(&both(port)).start();
    daemon.sh("./app 200");
    daemon.wait_until("every sample to count as rejected", |daemon| {
        let rejected = daemon.metric(r#"profilerd_export_dropped_samples_total{reason="rejected"}"#);
        assert_eq!(daemon.metrics().get("profilerd_export_retries_total"), Some(0.0));
        rejected > 0.0 && rejected == 2.0 * daemon.profile("from=now-1h").total() as f64
    });
    assert_eq!(daemon.metrics().get("profilerd_export_retries_total"), Some(0.0));
    daemon.log()
}

#[test]
fn a_rejection_is_counted_and_not_tried_again() {
    let log = assert_rejected_at_once(["400"; 2]);
    assert!(log.contains("400 Bad Request: told to fail"), "{log}");
}

#[test]
fn a_500_is_final_in_otlp() {
    let log = assert_rejected_at_once(["400", "500"]);
    assert!(log.contains("500 Internal Server Error: told to fail"), "{log}");
}

#[test]
fn a_429_for_too_many_series_is_final() {
    let log = assert_rejected_at_once(["series-limit"; 2]);
    assert!(log.contains("profiles: it answered 429 Too Many Requests: Maximum active series limit"), "{log}");
}

/// Runs `script` within one round, and gives what the directory's exporter wrote of it.
fn export_one_round(scratch: &Scratch, config: &str, script: &str) -> Folded {
    let config = with_directory(config);
    let mut daemon = Daemon::builder(scratch).args(&["--interval", "1h", "-F", "997"]).config(&config).start();
    daemon.sh(script);
    assert!(daemon.stop().success());
    Folded::parse(&scratch.sh("cat rounds/cpu-*.folded"))
}

/// Adds an exporter that writes each round to `rounds`, and lifts the limits that would drop detail.
fn with_directory(config: &str) -> String {
    format!(
        "memory_budget = '2GiB'\ncpu_ceiling_percent = 0\n{config}\n[export.directory]\npath = 'rounds'\nformat = 'folded'"
    )
}

fn scratch_with_deep_paths() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("cc -O2 -fno-stack-protector -o deep_paths $PROGRAMS/deep_paths.c");
    scratch
}

#[test]
fn a_round_of_many_deep_and_unknown_stacks_loses_no_sample_and_no_leaf() {
    let (scratch, port) = (scratch_with_deep_paths(), free_port());
    let receiver = Receiver::start(&scratch, port);
    // On a busy machine this round takes longer to send than a stopping daemon waits, so a reload ends it instead.
    let config = |interval| format!("interval = '{interval}'\n{}", with_directory(&both(port)));
    let mut daemon = Daemon::builder(&scratch).without("--interval").args(&["-F", "997"]).config(&config("1h")).start();
    daemon.sh("./deep_paths 2000");
    daemon.reload(&format!("paused = true\n{}", config("1s")));
    daemon.wait_rounds(2);
    daemon.wait_until("all samples to be sent", |daemon| {
        let metrics = daemon.metrics();
        metrics.sum("profilerd_export_sent_samples_total") == 3.0 * metrics.sum("profilerd_samples_total")
    });
    assert!(daemon.stop().success());
    let written = Folded::parse(&scratch.sh("cat rounds/cpu-*.folded"));
    // The samples in total, in the function that the deep stacks end in, and in no file.
    let counts = |stacks: &Folded| {
        let with = |frame| stacks.filter(|stack| stack.contains(frame)).total();
        [stacks.total(), with(";hot"), with(";[unknown]")]
    };
    assert!(counts(&written).iter().all(|count| *count > 0), "{:?}", counts(&written));
    assert_eq!(PROTOCOLS.map(|protocol| counts(&receiver.stacks(protocol))), [counts(&written); 2]);
    for protocol in PROTOCOLS {
        let mut deep = receiver.stacks(protocol).stacks.into_iter().filter(|(stack, _)| stack.contains(";hot"));
        assert!(deep.all(|(stack, _)| stack.starts_with("deep_paths;[truncated];")), "{protocol}");
        let parts = receiver.profiles(protocol).into_iter().filter(|part| part["stacks"].to_string().contains(";hot"));
        assert!(parts.count() > 1, "{protocol} did not split the round");
    }
}

#[test]
fn the_names_of_processes_are_bounded_in_pushes_and_are_not_their_executables_in_otlp() {
    let (scratch, port) = (scratch_with_app(), free_port());
    let receiver = Receiver::start(&scratch, port);
    // The limit is for each service. Outside a unit, each job would be its own.
    let top = Cgroup::in_each_version().remove(0);
    let unit = top.child("jobs.service");
    let jobs = unit.script("for n in $(seq 50); do ln -s app job$n; ./job$n 10; done");
    let written = export_one_round(&scratch, &both(port), &jobs);
    let values = |protocol, name: &str| -> BTreeSet<String> {
        let profiles = receiver.profiles(protocol);
        let sets = profiles.iter().flat_map(|profile| profile["sample_labels"].as_array().unwrap());
        let of_jobs = sets.filter(|labels| labels["comm"].as_str().is_some_and(|comm| comm.starts_with("job")));
        // An exec renames a process before it maps the executable, so a sample in between has none.
        of_jobs.filter_map(|labels| Some(labels[name].as_str()?.to_owned())).collect()
    };
    let [pushed, exported] = PROTOCOLS.map(|protocol| values(protocol, "comm").len());
    assert!((1..=32).contains(&pushed) && exported > 32, "{pushed} names were pushed, and {exported} exported");
    assert!(receiver.stacks("pyroscope").of("__other__").count("hot") > 0);
    assert_eq!(receiver.stacks("pyroscope").total(), written.total());
    assert!(values("otlp", "process.executable.name").iter().all(|name| !name.starts_with("job")));
    assert!(values("otlp", "process.executable.name").contains("app"));
}

#[test]
fn a_scrape_for_pyroscope_names_no_process_and_loses_no_sample() {
    let (scratch, port) = (scratch_with_deep_paths(), free_port());
    let receiver = Receiver::start(&scratch, port);
    let daemon = Daemon::start(&scratch);
    let _busy = daemon.spawn("while :; do ./deep_paths 100; done");
    let url = daemon.url("/debug/pprof/profile?for=pyroscope&seconds=2");
    scratch.sh(&format!(
        "curl -sSf '{url}' -o scraped.pb.gz; curl -sSf --data-binary @scraped.pb.gz {}/scraped",
        receiver.url
    ));
    let (scraped, kept) =
        (Folded::parse(&scratch.sh("$PROFILER report scraped.pb.gz --format folded")), receiver.stacks("scrape"));
    assert_eq!(kept.total(), scraped.total());
    assert!([";hot", ";[unknown]"].iter().all(|frame| kept.filter(|stack| stack.contains(frame)).total() > 0));
    for labels in receiver.profiles("scrape")[0]["sample_labels"].as_array().unwrap() {
        assert!(labels["service"].is_string(), "{labels}");
        assert!(["pid", "thread", "comm", "exe"].iter().all(|name| labels[name].is_null()), "{labels}");
    }
    assert_eq!(daemon.get("/debug/pprof/profile?for=parca").status, 400);
}

#[test]
fn a_reload_turns_exporters_on_and_a_shutdown_flushes_the_open_round() {
    let (scratch, port) = (scratch_with_app(), free_port());
    let receiver = Receiver::start(&scratch, port);
    let mut daemon = Daemon::builder(&scratch).args(&["--interval", "1h"]).start();
    assert_eq!(daemon.metrics().get("profilerd_export_sent_samples_total"), None);
    daemon.reload(&(both(port) + "[export.directory]\npath = 'rounds'\nformat = 'folded'"));
    daemon.wait_until("the reload", |daemon| daemon.metrics().get("profilerd_export_sent_samples_total").is_some());
    daemon.sh("./app 500");
    assert!(daemon.stop().success());
    receiver.expect(&Folded::parse(&scratch.sh("cat rounds/cpu-*.folded")));
}

#[test]
fn only_a_trusted_certificate_gets_the_profiles() {
    let (scratch, port, tls_port) = (scratch_with_app(), free_port(), free_port());
    scratch.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
                -subj /CN=receiver -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
    let receiver = Receiver::with_tls(&scratch, port, Some(tls_port));
    let config = both(tls_port).replace("http:", "https:");
    let daemon = Daemon::builder(&scratch).config(&config).start();
    daemon.sh("./app 500");
    daemon.wait_until("the certificate to be refused", |daemon| daemon.log().contains("certificate"));
    assert!(receiver.list("requests", |_| true).is_empty());
    daemon.reload(&config.replace("url =", "ca_file = 'cert.pem'\nurl ="));
    receiver.expect(&served(&daemon));
}

#[test]
fn off_cpu_rounds_go_as_profiles_of_their_own() {
    let (scratch, port) = (scratch_with_app(), free_port());
    let receiver = Receiver::start(&scratch, port);
    let daemon = Daemon::builder(&scratch).config(&format!("off_cpu = true\n{}", both(port))).start();
    let _sleepy = daemon.spawn("while sleep 0.05; do :; done");
    let is_off_cpu = |profile: &Value| profile["type"].as_str().unwrap().starts_with("off_cpu/nanoseconds ");
    let [pushed, exported] = PROTOCOLS
        .map(|protocol| wait_for("an off-CPU profile", || receiver.profiles(protocol).into_iter().find(is_off_cpu)));
    assert_eq!(pushed["labels"]["__name__"], "off_cpu");
    assert_eq!(exported["period"], 0);
}
