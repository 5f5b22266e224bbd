use profiler_tests::free_port;

use super::*;

const CHAIN: &str = "Shop.outer() > Shop.Cart::build() > Shop.Cart::middle() > Shop.spin()";
const CALLBACK: &str = "Shop.callback() > array_map > Shop.Cart::price() > Shop.spin()";

/// Without a configuration file, only 8.5 has opcache.
fn php(interpreter: &str) -> Shapes {
    Shapes::new(&format!("{interpreter} -n"), "shapes.php")
}

fn calls_and_native_code(php: &Shapes) {
    php.assert_shape("outer", &format!(r"^ > _start > ... > \{{main\}}() > Shop.repeat() > {CHAIN}"));
    php.assert_callers("native", "Shop.native() > hash > ...", "PHP_SHA256Update");
    php.assert_shape("callback", CALLBACK);
    php.assert_shape("anonymous", "Shop.anonymous() > class@anonymous::work() > Shop.spin()");
    php.assert_shape("größe", "Shop.größe() > Shop.spin()");
}

fn lines(php: &Shapes) {
    php.assert_lines("outer", "Shop.Cart::middle(# the call) > Shop.spin(# the loop)");
}

fn generators_and_fibers(php: &Shapes) {
    php.assert_shape("generators", "Shop.generators() > Shop.pass() > Shop.relay() > Shop.produce() > Shop.spin()");
    if !php.command.contains("php-8.0") {
        php.assert_shape("fibers", &format!(r"^ > [^\[].* > ... > .*\{{closure.*() > {CHAIN}"));
    }
}

fn deep_stacks(php: &Shapes) {
    php.assert_deep("recurse", 901);
}

fn compiled_code(php: &Shapes) {
    for mode in ["disable", "tracing", "function"] {
        let extension = if php.command.contains("php-8.5") { "" } else { "-d zend_extension=opcache" };
        let flags =
            format!(" -n {extension} -d opcache.enable_cli=1 -d opcache.jit_buffer_size=16M -d opcache.jit={mode} ");
        let compiled = Shapes { scratch: Scratch::new(), command: php.command.replace(" -n ", &flags), file: php.file };
        compiled.assert_shape("callback", &format!("^ > _start > ... > zend_execute > ... > {CALLBACK}"));
    }
}

on_each!(
    [calls_and_native_code lines generators_and_fibers deep_stacks compiled_code],
    debian = php("/usr/bin/php"),
    conda_8_0 = php(&conda("php-8.0", "php")),
    conda_8_1 = php(&conda("php-8.1", "php")),
    conda_8_5 = php(&conda("php-8.5", "php")),
);

#[cfg(target_arch = "x86_64")]
#[test]
fn compiled_regular_expressions() {
    let callers = "^ > _start > ... > Shop.patterns() > preg_match_all > ... > pcre2_jit_match_8";
    php("/usr/bin/php").assert_callers("patterns", callers, r"\[regular expression\]");
}

#[test]
fn waits() {
    php("/usr/bin/php").assert_waits("Shop.sleeps() > usleep");
}

#[test]
fn a_container() {
    php("/usr/bin/php").assert_in_a_container("outer", CHAIN);
}

/// Records `server` while `client` asks it for `request.php`, with each `$number`. The first requests are a warm-up.
#[track_caller]
fn assert_requests(scratch: &Scratch, server: &str, client: &str) {
    let script = format!(
        "cp $PROGRAMS/runtimes/{{request,shapes}}.php .; {server} & trap 'kill $!; wait' EXIT
        number=0; for _ in $(seq 200); do {client} 2>&1 | grep -q done && break; sleep 0.05; done
        for number in $(seq 150); do {client} >/dev/null; done
        for number in $(seq 1000 1100); do {client} | grep -q done; done"
    );
    let profile = scratch.record(&[], &script).holding(r"made_1\d{3} .*");
    assert_no_stale_names(&profile);
    let chain = r"^ > [^\[].* > ... > php_execute_script.* > ... > \{main\} \(.*/request.php\) > made_\d+ .* > Shop.* > ... > Shop.spin .*";
    profile.assert_share(chain, SHARE);
}

/// Its workers are forks, and without opcache each request's functions are freed.
#[test]
fn fpm() {
    let scratch = Scratch::new();
    let pool = "[global]\nerror_log = /dev/null\n[pool]\npm = static\npm.max_children = 2\npm.max_requests = 40";
    scratch.write("fpm.conf", format!("{pool}\nlisten = {}\n", scratch.join("socket").display()));
    let request = "SCRIPT_FILENAME=$PWD/request.php REQUEST_METHOD=GET QUERY_STRING=number=$number";
    assert_requests(
        &scratch,
        "/usr/sbin/php-fpm?.? -n -F -R -y fpm.conf",
        &format!("{request} cgi-fcgi -bind -connect socket"),
    );
}

#[test]
fn the_apache_module() {
    let (scratch, port) = (Scratch::new(), free_port());
    scratch.sh(&format!(
        r#"cat > httpd.conf <<-END
        $(for name in mpm_prefork authz_core; do echo LoadModule ${{name}}_module /usr/lib/apache2/modules/mod_$name.so; done)
        LoadModule php_module $(echo /usr/lib/apache2/modules/libphp*.so)
        ServerName localhost
        Listen 127.0.0.1:{port}
        PidFile pid
        ErrorLog /dev/stderr
        User nobody
        Group nogroup
        DocumentRoot $PWD
        SetHandler application/x-httpd-php
END"#
    ));
    // It signals its whole process group when it stops.
    let server = "setsid /usr/sbin/apache2 -d $PWD -f httpd.conf -DFOREGROUND";
    assert_requests(&scratch, server, &format!("curl -s http://127.0.0.1:{port}/request.php?number=$number"));
}
