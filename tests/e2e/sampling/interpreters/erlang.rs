use super::*;

const CHAIN: &str = "shapes:outer/0() > shapes:middle/0() > shapes:spin/2()";

/// `bin` is the folder of `erl`.
fn erlang(bin: &str) -> Shapes {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "{bin}/erlc $PROGRAMS/runtimes/shapes.erl
        cc -O1 -shared -fPIC -I{bin}/../lib/erlang/usr/include $PROGRAMS/runtimes/nif.c -o nif.so"
    ));
    let command = format!("{bin}/erl -noshell +S 2 +sbwt none +sbwtdcpu none +sbwtdio none -s shapes main");
    Shapes { scratch, command, file: "shapes.erl" }
}

fn calls(erlang: &Shapes) {
    erlang
        .assert_shape("outer", &format!("^ > init:do_boot/3.* > ... > shapes:main/1() > shapes:repeat/2() > {CHAIN}"));
    let callback =
        r"shapes:callback/0() > lists:map/2 \(lists.erl\) > shapes:-callback/0-fun-0-/1() > shapes:middle/0()";
    erlang.assert_shape("callback", callback);
    let in_children = erlang.record(&[], "processes").holding("shapes:spin/2.*");
    in_children.assert_share(&erlang.chain(&format!("^ > shapes:-processes/0-fun-0-/0() > {CHAIN}")), SHARE);
}

fn native_code(erlang: &Shapes) {
    erlang.assert_shape("nif", "shapes:repeat/2() > shapes:nif/0() > ... > burn > add_up");
    erlang.assert_callers("native", "shapes:repeat/2() > shapes:native/0() > ...", "MD5.*|.*md5.*");
    erlang.assert_callers("guards", "shapes:guards/0() > shapes:compare/3()", "erts_cmp_compound");
}

fn lines(erlang: &Shapes) {
    erlang.assert_lines("outer", "shapes:middle/0(# the call) > shapes:spin/2()");
}

fn deep_stacks(erlang: &Shapes) {
    erlang.assert_deep("shapes:recurse/1", 900);
}

fn purged_modules(erlang: &Shapes) {
    assert_no_stale_names(&erlang.record(&[], "churn"));
}

on_each!(
    [calls native_code lines deep_stacks purged_modules],
    debian = erlang("/usr/bin"),
    conda_25 = erlang(&conda("erlang-25", "")),
    conda_26 = erlang(&conda("erlang-26", "")),
    conda_27 = erlang(&conda("erlang-27", "")),
    conda_28 = erlang(&conda("erlang-28", "")),
    conda_29 = erlang(&conda("erlang-29", "")),
);

#[test]
fn waits_in_a_nif() {
    let erlang = erlang("/usr/bin");
    let waits = erlang.record(&["--off-cpu"], "sleeps").holding("doze");
    waits.assert_share(&erlang.chain("shapes:repeat/2() > shapes:sleeps/0() > ... > doze"), 0.9);
}

#[test]
fn frame_pointers_and_a_perf_map_change_nothing() {
    let mut erlang = erlang("/usr/bin");
    let own_tmp = r#"unshare --mount sh -c 'mount --bind . /tmp; exec "$@"' -"#;
    erlang.command = format!("{own_tmp} {}", erlang.command.replace("-noshell", "-noshell +JPperf map"));
    erlang.assert_shape("outer", &format!("shapes:repeat/2() > {CHAIN}"));
    erlang.assert_shape("nif", "shapes:repeat/2() > shapes:nif/0() > ... > burn > add_up");
}
