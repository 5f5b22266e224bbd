//! Whole stacks and names in programs that others wrote.

use std::collections::{BTreeMap, BTreeSet};

use profiler_tests::{Recorder, free_port, is_kernel_only, wait_until};

use super::*;

/// `file` is how the runtime's frames end.
#[track_caller]
fn assert_whole_and_named(profile: &Folded, file: &str) {
    let profile = profile.filter(|stack| !is_kernel_only(stack));
    let count = |is_counted: &dyn Fn(&str) -> bool| -> f64 {
        let frames = |stack: &str| stack.split(';').filter(|frame| is_counted(frame)).count() as u64;
        profile.stacks.iter().map(|(stack, samples)| frames(stack) * samples).sum::<u64>() as f64
    };
    let (named, unknown) = (count(&|frame| frame.ends_with(file)), count(&|frame| frame == "[unknown]"));
    let (rooted, named) = (1.0 - profile.share(r"\[truncated\]"), named / (named + unknown));
    let with_frames = profile.filter(|stack| stack.contains(file)).total() as f64 / profile.total() as f64;
    let [rooted, named, with_frames] = [rooted, named, with_frames].map(|share| share * 100.0);
    println!("{} samples: {rooted:.1}% rooted, {named:.1}% named, {with_frames:.1}% with frames", profile.total());
    assert!(rooted >= 99.0 && named >= 98.0 && with_frames >= 50.0, "{}", profile.holding(r"\[(truncated|unknown)\]"));
}

const RDOC: &str = "/usr/bin/rdoc --quiet --output doc $(/usr/bin/ruby -e 'print RbConfig::CONFIG[\"rubylibdir\"]')";

#[test]
fn rdoc() {
    assert_whole_and_named(&Scratch::new().record_interpreter("ruby", &format!("{RDOC}/net")), ".rb)");
}

/// rbspy stops the program for each sample, and knows no classes.
#[test]
fn the_top_methods_of_rdoc_agree_with_rbspy() {
    /// The share of the samples in which each method is, and in which it is the innermost that is written in Ruby.
    fn percents(profile: &Folded, method: impl Fn(&str) -> Option<(&str, &str)>) -> [BTreeMap<String, f64>; 2] {
        let profile = profile.filter(|stack| stack.split(';').any(|frame| method(frame).is_some()));
        let [mut total, mut own] = [BTreeMap::new(), BTreeMap::new()];
        for (stack, count) in &profile.stacks {
            let last = |text: &str, separators: &[char]| text.rsplit(separators).next().unwrap().to_owned();
            let key = |(name, file)| last(file, &['/']) + ":" + &last(name, &['#', '.', ' ']);
            let methods: Vec<_> = stack.split(';').filter_map(&method).map(key).collect();
            let percent = 100.0 * *count as f64 / profile.total() as f64;
            *own.entry(methods.last().unwrap().clone()).or_default() += percent;
            BTreeSet::from_iter(methods).into_iter().for_each(|it| *total.entry(it).or_default() += percent);
        }
        [total, own]
    }

    let scratch = Scratch::new();
    let ruby = scratch.spawn(&format!("exec {RDOC}"));
    wait_until("the start-up to end", || ruby.cpu_seconds() > 1.0);
    let mut recorder = Recorder::start(&scratch, &["--pid", &ruby.pid().to_string(), "-F", "997"]);
    let options = "--silent --duration 20 --rate 199 --format collapsed --raw-file raw --file spy.folded";
    scratch.sh(&format!("{} record --pid {} {options}", conda("rbspy", "rbspy"), ruby.pid()));
    let ours = percents(&recorder.stop(), |frame| frame.strip_suffix(".rb)")?.rsplit_once(" ("));
    let theirs = percents(&Folded::parse(&scratch.read("spy.folded")), |frame| {
        let (name, place) = frame.rsplit_once(" - ")?;
        Some((name, place.split_once(".rb")?.0))
    });
    for (ours, theirs) in ours.into_iter().zip(theirs) {
        let mut top: Vec<_> = theirs.into_iter().collect();
        top.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (method, theirs) in &top[..10] {
            let ours = ours.get(method).copied().unwrap_or(0.0);
            println!("{theirs:5.1} {ours:5.1} {method}");
            assert!((theirs - ours).abs() <= 3.0);
        }
    }
}

#[test]
fn dokuwiki_under_fpm() {
    for options in ["-d opcache.enable=0", "-d opcache.jit_buffer_size=64M"] {
        let scratch = Scratch::new();
        let pool = "[global]\nerror_log = /dev/null\n[pool]\npm = static\npm.max_children = 2";
        scratch.write("fpm.conf", format!("{pool}\nlisten = {}\n", scratch.join("socket").display()));
        let script = format!(
            r#"cp -rL /usr/share/dokuwiki wiki; cp -rL /var/lib/dokuwiki/data wiki; cp -rL /etc/dokuwiki wiki/conf
            rm wiki/inc/preload.php wiki/conf/local.php
            echo '<?php $conf["savedir"] = "./data"; $conf["useacl"] = 0; $conf["updatecheck"] = 0;' > wiki/conf/local.php
            /usr/sbin/php-fpm?.? {options} -F -R -y fpm.conf & trap 'kill $!; wait' EXIT
            until [ -S socket ]; do sleep 0.05; done
            export SCRIPT_FILENAME=$PWD/wiki/doku.php REQUEST_METHOD=GET QUERY_STRING='id=wiki:syntax&purge=true'
            for _ in $(seq 150); do cgi-fcgi -bind -connect socket | grep -c 'Formatting Syntax'; done"#
        );
        let profile = scratch.record_interpreter("php", &script);
        assert_whole_and_named(&profile.filter(|stack| stack.starts_with("php-fpm")), ".php)");
    }
}

#[test]
fn pod2man() {
    let script =
        "cat /usr/share/perl/5.*[0-9]/pod/perl[a-o]*.pod | /usr/bin/pod2man --errors=none --name=all >/dev/null";
    assert_whole_and_named(&Scratch::new().record_interpreter("perl", script).of("pod2man"), ".pm)");
}

#[test]
fn the_elixir_compiler() {
    let scratch = Scratch::new();
    let source = r##"for number <- 1..300 do
      defmodule :"Elixir.Shop#{number}" do
        defstruct [:name, :price]
        for item <- 1..60 do
          def unquote(:"total#{item}")(carts), do: for(%{price: price} <- carts, price > unquote(item), do: "#{price}")
        end
      end
    end"##;
    scratch.write("shop.ex", source);
    let profile = scratch.record_interpreter("elixir", "/usr/bin/elixirc shop.ex").of("beam.smp");
    assert_whole_and_named(&profile, ".erl)");
    assert!(profile.count(r"Module\..*/\d \(lib/module.*\.ex\)") > 0, "{profile}");
}

#[test]
fn nginx_with_lua() {
    let (scratch, port) = (Scratch::new(), free_port());
    let handler = r#"
        local rows = {}
        for index = 1, 40 do
          local key = ngx.md5(ngx.var.request_uri .. index)
          ngx.shared.cache:set(key, ngx.encode_base64(key))
          rows[index] = ngx.re.gsub(ngx.shared.cache:get(key), "[0-9]+", "-", "jo") .. ngx.escape_uri(key)
        end
        ngx.sleep(0)
        table.sort(rows, function(first, second) return first:lower() < second:lower() end)
        ngx.say(table.concat(rows, "\n"))"#;
    scratch.write("handler.lua", handler);
    scratch.write("nginx.conf", lua::nginx_configuration(port, "content_by_lua_file handler.lua;"));
    let script = format!(
        "/usr/sbin/nginx -p $PWD -c nginx.conf -e stderr & trap 'kill $!; wait' EXIT
        until curl -sf http://127.0.0.1:{port}/; do sleep 0.05; done; wrk -t 1 -c 8 -d 15 http://127.0.0.1:{port}/"
    );
    assert_whole_and_named(&scratch.record_interpreter("luajit", &script).of("nginx"), ".lua)");
}
