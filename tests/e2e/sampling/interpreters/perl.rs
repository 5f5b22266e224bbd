use super::*;

const CHAIN: &str = "main::outer() > Shop::Cart::middle() > main::spin()";

fn perl(interpreter: &str) -> Shapes {
    Shapes::new(interpreter, "shapes.pl")
}

fn calls_and_native_code(perl: &Shapes) {
    perl.assert_shape("outer", &format!("^ > _start > ... > perl_run > <main>() > main::repeat() > {CHAIN}"));
    perl.assert_shape("native", "main::native() > Perl_pp_entersub > MD5.so.*|XS_Digest__MD5_md5");
    perl.assert_shape("größe", "main::größe() > main::spin()");
}

fn calls_from_c(perl: &Shapes) {
    perl.assert_shape("sorted", "main::sorted() > main::by_cost() > main::spin()");
    perl.assert_shape(
        "callback",
        "main::callback() > ... > Util.so.*|XS_List__Util_first > main::__ANON__() > main::spin()",
    );
    perl.assert_shape("destructors", "main::destructors() > Guard::DESTROY() > main::spin()");
}

fn lines(perl: &Shapes) {
    perl.assert_lines("outer", "Shop::Cart::middle(# the call) > main::spin(# the loop)");
}

fn threads(perl: &Shapes) {
    let profile = perl.record(&[], "threads").holding("start_thread");
    profile.assert_share(&perl.chain(&format!("Perl_call_sv > main::worker() > {CHAIN}")), SHARE);
}

fn deep_stacks(perl: &Shapes) {
    perl.assert_deep("main::recurse", 901);
}

fn freed_subs(perl: &Shapes) {
    assert_no_stale_names(&perl.record(&[], "churn"));
}

on_each!(
    [calls_and_native_code calls_from_c lines threads deep_stacks freed_subs],
    debian = perl("/usr/bin/perl"),
    conda_5_32 = perl(&conda("perl-5.32", "perl")),
    conda_5_44 = perl(&conda("perl-5.44", "perl")),
);

#[test]
fn waits() {
    perl("/usr/bin/perl").assert_waits("main::repeat() > main::sleeps()");
}

#[test]
fn a_container() {
    perl("/usr/bin/perl").assert_in_a_container("outer", CHAIN);
}
