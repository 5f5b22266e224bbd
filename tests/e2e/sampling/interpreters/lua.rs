use profiler_tests::free_port;

use super::*;

const CHAIN: &str = "checkout() > price() > middle() > spin()";

fn lua(interpreter: &str) -> Shapes {
    Shapes::new(interpreter, "shapes.lua")
}

fn names_from_callers(lua: &Shapes) {
    lua.assert_shape("outer", &format!(r"^ > [^\[].* > ... > <main>() > run() > shape() > {CHAIN}"));
    lua.assert_shape("conditional", "shape() > <function:4>()");
}

fn c_functions(lua: &Shapes) {
    lua.assert_shape("native", "shape() > find");
    lua.assert_shape("callback", r"shape() > sort > <function:\d+>() > spin()");
    lua.assert_shape("protected", r"shape() > pcall > <function:\d+>() > spin()");
}

fn lines(lua: &Shapes) {
    // A trace has no line.
    let leaf = if lua.command.contains("luajit $") { "spin()" } else { "spin(# the loop)" };
    lua.assert_lines("outer", &format!("middle(# the call) > {leaf}"));
}

fn coroutines(lua: &Shapes) {
    lua.assert_shape("coroutines", r"<main>() > run() > shape() > resume > <function:\d+>() > produce() > spin()");
}

fn deep_stacks(lua: &Shapes) {
    lua.assert_deep(";recurse", 151);
}

fn freed_functions(lua: &Shapes) {
    assert_no_stale_names(&lua.record(&[], "churn"));
}

on_each!(
    [names_from_callers c_functions lines coroutines deep_stacks freed_functions],
    debian = lua("/usr/bin/lua5.4"),
    conda = lua(&super::conda("lua-5.4", "lua")),
);

on_each!(
    [names_from_callers c_functions lines coroutines deep_stacks freed_functions],
    debian_luajit = lua("/usr/bin/luajit"),
    debian_luajit_interpreted = lua("/usr/bin/luajit -joff"),
    conda_luajit = lua(&super::conda("luajit", "luajit")),
    conda_openresty = lua(&super::conda("luajit-openresty", "luajit")),
);

#[test]
fn waits() {
    for interpreter in ["/usr/bin/lua5.4", "/usr/bin/luajit"] {
        // `popen` waits for its child's exec, which takes long if the CPUs are busy.
        lua(interpreter).assert_waits("run() > shape() > popen|read|close");
    }
}

#[test]
fn a_container() {
    lua("/usr/bin/lua5.4").assert_in_a_container("outer", CHAIN);
}

pub fn nginx_configuration(port: u16, location: &str) -> String {
    format!(
        "load_module /usr/lib/nginx/modules/ndk_http_module.so; load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;
        daemon off; pid pid; events {{}}
        http {{ access_log off; lua_package_path '$prefix/?.lua;;'; lua_shared_dict cache 1m;
            server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }} }}"
    )
}

/// Each request runs in a coroutine that nginx resumes.
#[test]
fn nginx() {
    let (lua, port) = (lua(""), free_port());
    let handler = r#"local shapes = require("shapes"); for _ = 1, 50 do shapes.outer() end ngx.say("done")"#;
    lua.scratch.write("nginx.conf", nginx_configuration(port, &format!("content_by_lua_block {{ {handler} }}")));
    let script = format!(
        "cp $PROGRAMS/runtimes/shapes.lua .; /usr/sbin/nginx -p $PWD -c nginx.conf -e stderr & trap 'kill $!; wait' EXIT
        ask() {{ curl -s http://127.0.0.1:{port}/ | grep -q done; }}
        for _ in $(seq 200); do ask && break; sleep 0.05; done
        end=$((SECONDS + 6)); while ((SECONDS < end)); do ask; done"
    );
    let profile = lua.scratch.record(&[], &script).of("nginx").filter(|stack| !stack.contains("_[k]"));
    let chain =
        format!(r"^ > _start > ... > ngx_http_core_content_phase > ... > .*content_by_lua.* > outer() > {CHAIN}");
    profile.assert_share(&lua.chain(&chain), 0.85);
}

#[test]
fn another_version_keeps_its_native_stack_and_gets_a_hint() {
    let recording = Scratch::new().record(&[], "lua5.3 $PROGRAMS/runtimes/shapes.lua outer");
    recording.of("steady").assert_share("__libc_start_main > ... > lua_pcallk", SHARE);
    recording.assert_absent(r".*\.lua\)");
    assert!(recording.stderr.contains("Only native frames are shown for Lua 5.3"), "{}", recording.stderr);
}
