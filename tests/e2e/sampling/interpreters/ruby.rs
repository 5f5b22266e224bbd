use super::*;

const CHAIN: &str = r"Object#outer() > Shop::Cart\.build() > Shop::Cart#middle() > Shop::Taxed#tax() > Object#spin()";
const CALLBACK: &str = concat!(
    "Shop::Cart#sorted() > Enumerable#sort_by > Array#each.* > block in Shop::Cart#sorted() > ",
    r"Array#map.* > block \(2 levels\) in Shop::Cart#sorted() > Object#spin()"
);

fn ruby(interpreter: &str) -> Shapes {
    Shapes::new(interpreter, "shapes.rb")
}

fn calls_and_native_code(ruby: &Shapes) {
    ruby.assert_shape("outer", &format!("^ > _start > ... > <main>() > Object#repeat() > {CHAIN}"));
    ruby.assert_callers("native", r"Object#native() > Shop::Cart#pack() > Zlib\.deflate > ...", "deflate");
    ruby.assert_shape("callback", CALLBACK);
    ruby.assert_shape("größe", "Object#größe() > Object#spin()");
}

fn lines(ruby: &Shapes) {
    ruby.assert_lines("outer", "Shop::Cart#middle(# the call) > Shop::Taxed#tax() > Object#spin(# the loop)");
}

fn threads_fibers_and_forks(ruby: &Shapes) {
    let profile = ruby.record(&[], "threads");
    profile.holding("Object#spin.*").assert_share(&ruby.chain(&format!("start_thread > ... > {CHAIN}")), SHARE);
    let packing = profile.holding("deflate");
    packing.assert_share(&ruby.chain("start_thread > ... > block in Object#threads() > ... > Object#native()"), SHARE);
    packing.assert_absent("Object#spin.*");
    ruby.assert_shape("fibers", &format!(r"^ > [^\[].* > ... > block in Object#fibers() > ... > {CHAIN}"));
    ruby.assert_callers("forks", "Object#forks() > Kernel#fork > ... > Object#outer() > ...", "Object#spin .*");
}

fn deep_stacks(ruby: &Shapes) {
    ruby.assert_deep("Object#layer_", 400);
}

fn freed_methods(ruby: &Shapes) {
    assert_no_stale_names(&ruby.record(&[], "churn"));
}

on_each!(
    [calls_and_native_code lines threads_fibers_and_forks deep_stacks freed_methods],
    debian = ruby("/usr/bin/ruby"),
    conda_3_1 = ruby(&conda("ruby-3.1", "ruby")),
    conda_3_2 = ruby(&conda("ruby-3.2", "ruby")),
    conda_3_3 = ruby(&conda("ruby-3.3", "ruby")),
    conda_3_4 = ruby(&conda("ruby-3.4", "ruby")),
    conda_4_0 = ruby(&conda("ruby-4.0", "ruby")),
);

#[track_caller]
fn assert_compiled_code_keeps_its_callers(interpreter: &str) {
    let ruby = ruby(interpreter);
    ruby.assert_shape("callback", &format!("^ > _start > ... > ruby_run_node > ... > {CALLBACK}"));
    ruby.assert_callers("native", r"^ > _start > ... > Shop::Cart#pack() > Zlib\.deflate > ...", "deflate");
}

/// Debian builds Ruby 3.1 without it on arm64.
#[cfg(target_arch = "x86_64")]
#[test]
fn yjit() {
    assert_compiled_code_keeps_its_callers("/usr/bin/ruby --yjit");
}

#[cfg(feature = "full")]
#[test]
fn the_compilers_of_later_versions_also_when_stripped() {
    for (version, flag) in [("3.3", "--yjit"), ("3.4", "--yjit"), ("4.0", "--yjit"), ("4.0", "--zjit")] {
        let (scratch, environment) = (Scratch::new(), conda_environment(&format!("ruby-{version}")));
        let (library, stripped) = (environment.join(format!("lib/libruby.so.{version}")), scratch.join("stripped"));
        let (library, stripped) = (library.display(), stripped.display());
        scratch.sh(&format!("strip -o {stripped} {library}"));
        let replace = format!(r#"unshare --mount sh -c 'mount --bind {stripped} {library}; exec "$@"' -"#);
        assert_compiled_code_keeps_its_callers(&format!("{replace} {}/bin/ruby {flag}", environment.display()));
    }
}

#[test]
fn waits() {
    ruby("/usr/bin/ruby").assert_waits("Object#sleeps() > Kernel#sleep");
}

#[test]
fn a_container() {
    ruby("/usr/bin/ruby").assert_in_a_container("outer", CHAIN);
}
