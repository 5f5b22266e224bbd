//! `profilerd query` and `profilerd top`, the latter in a real terminal.

use profiler_tests::{Cgroup, Child, Daemon, Scratch, free_port, unix_seconds, wait_for};

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// A tmux server with one window of 80 by 24.
struct Terminal<'a> {
    scratch: &'a Scratch,
    _server: Child,
}

impl<'a> Terminal<'a> {
    fn run(scratch: &'a Scratch, command: &str) -> Self {
        scratch
            .write("session.sh", format!("{command}; echo \"ended with $?\"; stty -a | grep -o '.icanon'; sleep 600"));
        let server = scratch.spawn("exec tmux -u -D -S socket -f /dev/null");
        wait_for("tmux", || scratch.join("socket").exists().then_some(()));
        scratch.sh("tmux -S socket new-session -d -x 80 -y 24 'sh session.sh'");
        Self { scratch, _server: server }
    }

    /// Presses `keys`, and waits for a screen that has a match of `pattern`.
    #[track_caller]
    fn after(&self, keys: &str, pattern: &str) -> String {
        self.scratch.sh(&format!("tmux -S socket send-keys {keys}"));
        let (regex, mut last) = (regex::Regex::new(pattern).unwrap(), String::new());
        wait_for(pattern, || {
            let screen = self.scratch.sh("tmux -u -S socket capture-pane -p");
            if screen != last {
                println!("{screen}");
            }
            last = screen;
            regex.is_match(&last).then(|| last.clone())
        })
    }
}

fn scratch_with_app() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("cc -O2 -g -w $PROGRAMS/chain.c -o app; cp $PROFILER profilerd");
    scratch
}

#[test]
fn top_goes_from_services_to_functions_to_callers() {
    let scratch = scratch_with_app();
    let top = Cgroup::in_each_version().remove(0);
    let unit = top.child("store.service");
    let mut daemon = Daemon::start(&scratch);
    let program = daemon.spawn(&unit.script("exec nice ./app 1000000"));
    let command = format!(r#"{AS_NOBODY} ./profilerd top --url {} --match '{{comm="app"}}'"#, daemon.address());
    let terminal = Terminal::run(&scratch, &command);

    let screen = terminal.after("", r"\nServices\n.*\n> +\d\.\d\d +100.0% store\n");
    assert!(screen.lines().count() == 24 && screen.trim_end().ends_with("q quit"), "{screen}");
    terminal.after("Enter", r"\nFunctions of store\n.*\n> .*% hot\n");
    terminal.after("Enter", r"\nIn store, callers of hot\n.*\n> .* 100.0% middle\n");
    terminal.after("Enter", r"callers of middle\n.*\n> .* outer\n");
    terminal.after("Escape", r"callers of hot\n");
    terminal.after("Left", r"\nFunctions of store\n(.*\n)*.* _start\n");
    terminal.after("u", r"u all frames");
    assert!(!terminal.after("s End", r"\n  .* hot\n(.*\n)*> (.*\n)*.*s by self").contains("_start"));
    terminal.after("Space", "Paused");

    let table = scratch.sh(&command);
    assert!(regex::Regex::new(r"100.0%  store\n.*%    hot\n").unwrap().is_match(&table), "{table}");
    drop(program);
    daemon.stop();
    terminal.after("Space", "Not updated: ");
    terminal.after("q", "^ended with 0\n icanon\n");
}

#[test]
fn top_samples_by_itself_if_no_daemon_runs() {
    let scratch = scratch_with_app();
    let url = format!("--url 127.0.0.1:{}", free_port());
    let in_namespace = format!("unshare --pid --fork --mount-proc sh -c 'nice ./app 1000000 & ./profilerd top {url}");
    let once = scratch.try_sh(&format!("{in_namespace} --once'"));
    assert!(once.stdout.contains("%    hot\n") && once.stderr.contains("samples by itself"), "{once:#?}");
    scratch.try_sh(&format!("{AS_NOBODY} ./profilerd top {url}")).assert_failure(1, &["no daemon answers", "root"]);

    let program = scratch.spawn("exec nice ./app 1000000");
    let terminal = Terminal::run(&scratch, &format!("./profilerd top --pid {}", program.pid()));
    terminal.after("", r"sampling by itself\)\nServices\n.*\n> ");
    terminal.after("Enter", r"\n> .*% hot\n");
    terminal.after("C-c", "^ended with 0\n icanon\n");
}

#[test]
fn query_equals_the_api() {
    let scratch = scratch_with_app();
    scratch.sh("cp app other");
    let daemon = Daemon::start(&scratch);
    let from = unix_seconds();
    daemon.sh("./app 500; ./other 300");
    daemon.wait_rounds(2);
    let to = unix_seconds();
    daemon.wait_rounds(2);
    let query = format!("{AS_NOBODY} ./profilerd query --url {}", daemon.address());
    let typed = |time| scratch.sh(&format!("TZ=Asia/Tokyo date -d @{time} '+%F %T'")).trim().to_owned();
    let ranged = format!("TZ=Asia/Tokyo {query} --from '{}' --to '{}'", typed(from), typed(to));

    let formats = ["folded", "pprof", "svg", "html", "json", "top", "llvm-sample"];
    let formats = formats.map(|format| (format!("--format {format}"), format!("profile?format={format}")));
    let others = [
        ("", "profile?format=top"),
        ("--sort total --limit 3 --frames user", "profile?format=top&sort=total&limit=3&frames=user"),
        ("--by comm --sample-type samples", "profile?format=top&by=comm&sample_type=samples"),
        ("--callers hot", "profile?format=top&callers=hot"),
        (r#"--match '{comm="app"}' --format folded --show-line"#, r#"profile?match={comm="app"}&show_line=1"#),
        (r#"--base-match '{comm="app"}' --normalize"#, r#"diff?format=top&base_match={comm="app"}&normalize=1"#),
        ("--labels", "labels?"),
        ("--timeline --group-by comm --step 1s", "timeline?group_by=comm&step=1s"),
    ];
    let mut answers = std::collections::HashSet::new();
    for (flags, request) in formats.into_iter().chain(others.map(|(flags, request)| (flags.into(), request.into()))) {
        scratch.sh(&format!("{ranged} {flags} > answer"));
        let expected = daemon.get(&format!("/api/v1/{request}&from={from}&to={to}")).ok().body;
        assert!(std::fs::read(scratch.join("answer")).unwrap() == expected, "{flags}");
        assert!(answers.insert(expected) || flags.is_empty(), "{flags} changes nothing");
    }

    for (flags, cause) in [
        ("--match {comm", "--match: "),
        ("--from soon", "--from: \"soon\" is not a time"),
        ("--from 1h --by colour", "--by: the profile has only the labels"),
        ("--labels --format svg", "--labels gives only json"),
    ] {
        scratch.try_sh(&format!("{query} {flags}")).assert_failure(2, &[cause]);
    }
    let nowhere = format!("127.0.0.1:{}", free_port());
    scratch.profilerd(&["changes", "--url", &nowhere]).assert_failure(1, &["no daemon answers at", &nowhere]);
}

#[test]
fn query_sends_its_token() {
    let scratch = Scratch::new();
    scratch.sh("echo sesame > token; echo wrong > other");
    let daemon = Daemon::builder(&scratch).args(&["--token-file", "token"]).start();
    let query = format!("$PROFILER query --url {} --from 5m -o out.pb.gz", daemon.url("/"));
    scratch.try_sh(&query).assert_failure(1, &["needs a token; give --token-file"]);
    scratch.try_sh(&format!("{query} --token-file other")).assert_failure(1, &["refused the token"]);
    assert!(!scratch.join("out.pb.gz").exists());
    scratch.sh(&format!("{query} --token-file token; $PROFILER report out.pb.gz"));
}
