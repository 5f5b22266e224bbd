//! Go's pprof labels and OpenTelemetry's thread context select the samples of their own requests.

use profiler_tests::{GO_SERVER_CASES, SPANS_CASES, Scratch, assert_selected_exactly};

fn check_go(build: &str) {
    let scratch = Scratch::new();
    scratch.sh(&format!("{build} -o server $PROGRAMS/requests/goserver/main.go"));
    scratch.sh("GOMAXPROCS=2 $PROFILER record -F 499 -o out.pb.gz -- ./server 1500ms");
    assert_selected_exactly(&scratch, "out.pb.gz", &GO_SERVER_CASES);
}

#[test]
fn a_go_server() {
    check_go("go build");
}

#[test]
fn a_stripped_go_server_that_the_c_linker_has_linked() {
    check_go("go build -ldflags='-s -linkmode=external'");
}

#[cfg(feature = "full")]
#[test]
fn a_position_independent_go_server_and_one_with_its_labels_in_a_map() {
    check_go("go build -buildmode=pie");
    check_go("GOTOOLCHAIN=go1.22.12 go build");
}

#[test]
fn a_c_program_with_its_variable_in_any_place() {
    let library = "cc -O2 -w -DLOADS $SOURCE -o spans; cc -O2 -w -DLIBRARY -shared -fPIC $SOURCE -o libspan.so";
    let dialects = if cfg!(target_arch = "x86_64") { ["gnu2", "gnu"] } else { ["desc", "trad"] };
    let builds = ["cc -O2 -w -rdynamic $SOURCE -o spans".into(), "cc -O2 -w -static $SOURCE -o spans".into()];
    for build in builds.into_iter().chain(dialects.map(|dialect| format!("{library} -mtls-dialect={dialect}"))) {
        let scratch = Scratch::new();
        println!("{build}");
        scratch.sh(&format!(
            "SOURCE=$PROGRAMS/requests/spans.c; {build}; $PROFILER record -F 499 -o out.pb.gz -- ./spans 500"
        ));
        assert_selected_exactly(&scratch, "out.pb.gz", &SPANS_CASES);
    }
}
