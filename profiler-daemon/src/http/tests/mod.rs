//! The routes over a real socket and a real history, with a stand-in for the collector.

mod time;

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{oneshot, watch};

use super::*;
use crate::{
    history::{
        self, History,
        tests::{EPOCH, profile},
    },
    live::{CachePart, Live, Round},
    memory::headroom::LimitedBuffer,
    profile::{
        ProfileType,
        tests::{snapshot_profile, snapshot_type},
    },
};

const SECOND: i64 = 1_000_000_000;

/// A collector that has stalled: it takes captures and never finishes them.
#[derive(Default)]
struct Stalled {
    captures: Mutex<Vec<oneshot::Sender<Round>>>,
}

impl Live for Stalled {
    fn ready(&self) -> Result<(), String> {
        Ok(())
    }

    fn healthy(&self) -> Result<(), String> {
        Err("no round for an hour".into())
    }

    fn capture(&self, _: Duration) -> oneshot::Receiver<Round> {
        let (sender, receiver) = oneshot::channel();
        self.captures.lock().unwrap().push(sender);
        receiver
    }

    fn debug_cache(&self, _: CachePart, _: LimitedBuffer) -> oneshot::Receiver<LimitedBuffer> {
        oneshot::channel().1
    }
}

struct TestServer {
    address: String,
    live: Arc<Stalled>,
    _stop: oneshot::Sender<()>,
    _folder: TempDir,
}

impl TestServer {
    /// From `EPOCH`, 100 seconds in which `web` has 2 samples at each of 50 addresses, then 10 busier seconds.
    /// `db` holds 1,000 bytes in the first round and 3,000 in the second.
    fn start() -> Self {
        let (folder, mut registry) = (TempDir::new().unwrap(), Registry::default());
        let history = History::open(folder.path(), history::Options::default(), &mut registry).unwrap();
        let calm: Vec<_> = (0..50).map(|offset| ("web", 1, vec![0, 1], offset, 2)).collect();
        let busy = [("web", 1, vec![0, 2], 0, 30), ("db", 2, vec![0, 3], 0, 5)];
        let turn = EPOCH + 100 * SECOND;
        let rounds = [profile(EPOCH..turn, &calm), profile(turn..turn + 10 * SECOND, &busy)];
        let [first, last] = rounds.map(|cpu| {
            let time = cpu.start_nanos..cpu.start_nanos + cpu.duration_nanos;
            let held = snapshot_profile(time, &[("db", "grow", if cpu.start_nanos == EPOCH { 1000 } else { 3000 })]);
            Round::new(vec![(ProfileType::CPU, cpu), (snapshot_type(), held)])
        });
        history.store(first);
        history.store(last.clone());
        history.stop();
        Self::serve(folder, history, registry, Some(last))
    }

    fn serve(folder: TempDir, history: History, registry: Registry, last: Option<Round>) -> Self {
        let live = Arc::new(Stalled::default());
        let last_round = watch::channel(last).1;
        let sources = Sources {
            live: live.clone(),
            last_round,
            history: Some(history.into()),
            registry,
            memory_budget_bytes: 256 << 20,
        };
        let ((stop, stopped), (tell, address)) = (oneshot::channel(), mpsc::channel());
        let serve = async move {
            let listener = Listener::bind(&"127.0.0.1:0".parse().unwrap(), "").await.unwrap();
            tell.send(listener.address.to_string()).unwrap();
            let access = Access::load(&Options::default(), &listener.address).unwrap();
            Server::start(listener, None, access, sources);
            let _ = stopped.await;
        };
        thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve));
        Self { address: address.recv().unwrap(), live, _stop: stop, _folder: folder }
    }

    fn send(&self, path: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "GET {} HTTP/1.0\r\n\r\n", path.replace('"', "%22")).unwrap();
        stream
    }

    /// The status, the head and the body.
    fn get(&self, path: &str) -> (u16, String, String) {
        let mut reply = String::new();
        self.send(path).read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), head.into(), body.into())
    }
}

#[test]
fn a_profile_is_of_the_last_round_or_of_a_range_that_it_states() {
    let server = TestServer::start();
    assert_eq!(server.get("/api/v1/profile").2, "db;f0;f3 5\nweb;f0;f2 30\n");
    assert_eq!(server.get(r#"/api/v1/profile?match={pid="2"}&show_line=1"#).2.lines().count(), 1);

    let (_, head, body) = server.get("/api/v1/profile?from=2026-01-01T00:00:30Z&to=1767225640");
    assert_eq!(body, "web;f0;f1 100\n");
    assert!(head.contains("from: 2026-01-01T00:00:00.000Z") && head.contains("to: 2026-01-01T00:01:40.000Z"), "{head}");

    for format in ["folded", "svg", "html", "json", "top"] {
        let (status, head, _) = server.get(&format!("/api/v1/profile?from=0&to=1&format={format}"));
        assert!(status == 200 && head.contains("Nothing was recorded"), "{head}");
    }
}

#[test]
fn a_difference_is_normalized_for_length() {
    let server = TestServer::start();
    // Each of the base's 50 samples scales to 0.2, and together they must still be 10.
    let by_time = server.get(r#"/api/v1/diff?match={service="web"}&base_from=1767225600&base_to=1767225700"#);
    assert_eq!(by_time.2, "web;f0;f1 10 0\nweb;f0;f2 0 30\n");
    let by_label = server.get(r#"/api/v1/diff?match={service="web"}&base_match={service="db"}"#);
    assert_eq!(by_label.2, "db;f0;f3 5 0\nweb;f0;f2 0 30\n");
    assert!(by_label.1.contains("The total changed by +500%"), "{}", by_label.1);
    let by_share = server.get(r#"/api/v1/diff?match={service="web"}&base_match={service="db"}&normalize=true"#);
    assert_eq!((&*by_share.2, by_share.1.contains("fair view")), ("db;f0;f3 30 0\nweb;f0;f2 0 30\n", false));
}

#[test]
fn snapshots_are_averaged_over_a_range_and_compared_without_scaling() {
    let server = TestServer::start();
    assert_eq!(server.get("/api/v1/profile?type=heap").2, "grow 3000\n");
    assert_eq!(server.get("/api/v1/profile?type=heap&from=0").2, "grow 2000\n");
    let diff = server.get("/api/v1/diff?type=heap&base_from=1767225600&base_to=1767225700");
    assert_eq!(diff.2, "grow 1000 3000\n");
}

#[test]
fn the_timeline_has_the_shape_that_the_page_reads() {
    let body = TestServer::start().get("/api/v1/timeline?from=1767225690&to=1767225720&step=10s").2;
    let expected = json!({
        "version": 1, "from": 1767225690, "to": 1767225720, "step_seconds": 10, "unit": "cores", "group_by": "service",
        "times": [1767225690, 1767225700, 1767225710], "recorded_seconds": [10.0, 10.0, 0.0],
        "series": [{"name": "web", "values": [0.01, 0.03, null]}, {"name": "db", "values": [0.0, 0.005, null]}],
        "oom_kills": [],
        "types": [
            {"name": "cpu", "title": "CPU", "caption": "of CPU", "value": "cpu", "unit": "nanoseconds",
             "timeline_unit": "cores", "snapshot": false},
            {"name": "off_cpu", "title": "Off-CPU", "caption": "off CPU", "value": "off_cpu", "unit": "nanoseconds",
             "timeline_unit": "threads", "snapshot": false},
            {"name": "resident", "title": "Resident memory", "caption": "resident", "value": "resident_space",
             "unit": "bytes", "timeline_unit": "bytes", "snapshot": true},
            {"name": "heap", "title": "Heap", "caption": "in use", "value": "inuse_space", "unit": "bytes",
             "timeline_unit": "bytes", "snapshot": true},
        ],
    });
    assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), expected);
}

/// The first release wrote the database and gave the answers. Never regenerate either file.
#[test]
fn a_history_from_the_first_release_gives_the_same_answers() {
    let (folder, mut registry) = (TempDir::new().unwrap(), Registry::default());
    std::fs::write(folder.path().join("history.db"), include_bytes!("../../history/tests/version-1-off-cpu.db"))
        .unwrap();
    let history = History::open(folder.path(), history::Options::default(), &mut registry).unwrap();
    let server = TestServer::serve(folder, history, registry, None);
    let types = regex::escape(&json!(Vec::from_iter(ProfileType::all())).to_string());
    let added_fields = [
        &format!(r#""types":{types}"#),
        r#""oom_kills":\[\]"#,
        r#""recorded_seconds":([\d.]+|\[[\d.,]*\])"#,
        r#""origin":"\w+""#,
    ];
    let added_fields = regex::Regex::new(&format!(",({})", added_fields.join("|"))).unwrap();
    let is_added_comment = |line: &str| line.contains("was widened") || line.contains("is the fair view");
    // The one corrected figure: a wait is the self cost of the function that waited.
    let (all, none) =
        ("      67.24s  100.00%       67.24s  100.00%  ", "           0    0.00%       67.24s  100.00%  ");
    let corrected = include_str!("../../history/tests/version-1-off-cpu.answers")
        .replace(&format!("{none}idle\n"), "")
        .replace(&format!("{all}[sleeping]"), &format!("{all}idle\n{none}[sleeping]"));

    let answers: Vec<_> = corrected.split("GET ").skip(1).collect();
    assert_eq!(answers.len(), 12);
    for (path, expected) in answers.into_iter().map(|answer| answer.split_once('\n').unwrap()) {
        let (_, head, body) = server.get(path);
        let body = added_fields.replace_all(&body, "");
        let lines =
            head.lines().filter(|line| line.starts_with("x-profilerd") && !is_added_comment(line)).chain(body.lines());
        assert_eq!(Vec::from_iter(lines), Vec::from_iter(expected.lines()), "{path}");
    }
}

#[test]
fn a_bad_parameter_is_refused_by_name() {
    let server = TestServer::start();
    for (path, name) in [
        ("/api/v1/profile?format=xml", "format"),
        ("/api/v1/profile?type=disk", "type"),
        ("/api/v1/profile?type=off_cpu", "type"),
        ("/api/v1/profile?match={a", "match"),
        ("/api/v1/profile?mach={}", "mach"),
        ("/api/v1/profile?from=soon", "from"),
        ("/api/v1/profile?from=1&from=2", "from"),
        ("/api/v1/profile?from=now&to=now-1h", "from"),
        ("/api/v1/labels?to=%ff", "to"),
        ("/api/v1/diff", "base_from"),
        ("/api/v1/diff?base_from=9&base_to=1", "base_from"),
        ("/api/v1/diff?base_match=~", "base_match"),
        ("/api/v1/timeline?group_by=a,b", "group_by"),
        ("/api/v1/timeline?from=0&step=1", "step"),
        ("/api/v1/timeline?step=0", "step"),
        ("/debug/pprof/profile?seconds=-1", "seconds"),
        ("/debug/pprof/profile?seconds=601", "seconds"),
    ] {
        let (status, _, body) = server.get(path);
        let error = serde_json::from_str::<Value>(&body).unwrap()["error"].to_string();
        assert!(status == 400 && error.contains(&format!("`{name}`")), "{path}: {status} {error}");
    }
    for path in ["/api/v1/timeline?from=0&to=now+9000y", "/api/v1/timeline?step=9000y", "/api/v1/labels?from=0&to=0"] {
        assert_eq!(server.get(path).0, 200, "{path}");
    }
    assert_eq!(server.get("/api/v2").0, 404);
}

#[test]
fn captures_are_bounded_and_end_with_their_client_while_the_rest_answers() {
    let server = TestServer::start();
    let wait_for_waiting = |count| {
        let waiting = || server.live.captures.lock().unwrap().iter().filter(|capture| !capture.is_closed()).count();
        let reached = (0..2000).any(|_| {
            waiting() == count || {
                thread::sleep(Duration::from_millis(10));
                false
            }
        });
        assert!(reached, "{} captures, not {count}", waiting());
    };
    let clients: Vec<_> = (0..4).map(|_| server.send("/debug/pprof/profile?seconds=500")).collect();
    wait_for_waiting(4);
    assert_eq!(server.get("/debug/pprof/profile").0, 429);
    assert_eq!([server.get("/readyz").0, server.get("/metrics").0, server.get("/debug/cache").0], [200, 200, 503]);
    let (status, _, reason) = server.get("/healthz");
    assert_eq!((status, &*reason), (503, "no round for an hour\n"));
    drop(clients);
    wait_for_waiting(0);
}
