use super::{file::parse, *};
use crate::profile::text;

const EXAMPLE: &str = include_str!("../../packaging/profilerd.toml");

/// The example file with some lines uncommented. `is_setting` chooses them by the text after the `#`.
fn uncommented(is_setting: impl Fn(&str) -> bool) -> String {
    let lines = EXAMPLE.lines().map(|line| line.strip_prefix('#').filter(|rest| is_setting(rest)).unwrap_or(line));
    lines.collect::<Vec<_>>().join("\n")
}

fn is_default(line: &str) -> bool {
    line.starts_with(|c: char| c.is_ascii_lowercase())
}

fn error_message(text: &str) -> String {
    format!("{:#}", parse(text.as_bytes()).err().unwrap_or_else(|| panic!("{text:?} was accepted")))
}

#[test]
fn the_example_shows_the_true_defaults() {
    assert!(parse(EXAMPLE.as_bytes()).unwrap() == Settings::default());
    assert!(parse(uncommented(is_default).as_bytes()).unwrap() == Settings::default());
}

#[test]
fn the_example_shows_every_key_in_a_form_that_is_accepted() {
    let all = uncommented(|line| is_default(line) || line.starts_with("    "));
    let settings = parse(all.as_bytes()).unwrap();
    assert!(settings.export.otlp.is_some() && settings.ring_size == Some(16 << 20));
    for table in ["", "[history]", "[access]", "[cache.pid]", "[debuginfod]", "[usage]", "[export.otlp]"] {
        let listing = error_message(&format!("{table}\nno_such_key = 1"));
        for key in listing.split('`').skip(3).step_by(2) {
            let forms = [format!("{key} = "), format!("{key}]"), format!("[{key}.")];
            assert!(forms.iter().any(|form| all.contains(form)), "the example lacks {table} {key}");
        }
    }
}

#[test]
fn an_error_is_one_line_and_has_the_line_number() {
    for (text, words) in [
        ("frequency = 49\nfrequncy = 1", "line 2: unknown key `frequncy`"),
        ("\n[cache.pid]\nsise = 1", "line 3: unknown key `sise`"),
        ("[cache.pids]", "line 1: unknown key `pids`"),
        ("\nfrequency = 0", "line 2, key `frequency`: invalid value `0`; give a whole number"),
        ("interval = 'soon'", "line 1, key `interval`: invalid value `soon`"),
        ("interval = 15s", "line 1, key `interval`"),
        ("listen = '127.0.0.1'", "line 1, key `listen`: invalid value `127.0.0.1`; give an address"),
        ("memory_budget = 256", "at least 32MiB"),
        ("ring_size = '3MiB'", "power of two"),
        ("cpu_ceiling_percent = -1", "from 0 to 100"),
        ("[cache.pid]\nsize = -1", "line 2, key `size`"),
        ("pid = [\n1,\n0]", "line 3: invalid value `0`"),
        ("\nexclude = ['{comm=x}']", "line 2, key `exclude`: the value of comm is not in quotes"),
        ("[labels]\nregion = 'a'\npid = '1'", "line 3, key `pid`: profilerd sets this label itself"),
        ("[labels]\nmy-label = 'a'", "line 2, key `my-label`: a label's name may contain"),
        ("[history]\nmax_size = '1 parsec'", "line 2, key `max_size`"),
        ("paused = true\npaused = false", "line 2, key `paused`: duplicate key"),
        ("pid = [1]\ncgroup = '/a'", "keep one"),
    ] {
        let message = error_message(text);
        assert!(message.contains(words) && !message.contains('\n'), "{text:?}: {message}");
    }
}

#[test]
fn a_bom_crlf_and_gzip_do_not_change_the_settings() {
    let clean = "frequency = 49\n[cache.pid]\nsize = 7\n";
    let expected = parse(clean.as_bytes()).unwrap();
    assert!(expected.frequency == 49 && expected.collector_options().caches.pid.size == 7);
    let windows = format!("\u{feff}{}", clean.trim().replace('\n', " \t\r\n\r\n"));
    for bytes in [windows.as_bytes(), &text::gzip(windows.as_bytes()).unwrap()] {
        assert!(parse(bytes).unwrap() == expected);
    }
}

#[test]
fn a_reload_keeps_the_old_values_of_keys_that_need_a_restart() {
    let mut new = parse(b"listen = '0.0.0.0:1'\nfrequency = 9\n[history]\nenabled = false").unwrap();
    assert_eq!(new.keep_restart_only_keys(&Settings::default()), ["listen", "history.enabled"]);
    assert!(new == Settings { frequency: 9, ..Settings::default() });
}

#[test]
fn a_choice_may_have_any_letter_case() {
    let text = "demangle = 'full'\nevent = 'page-faults'\nexport.directory = { path = '/1', format = 'folded' }";
    let shouted = text.replace("full", "FULL").replace("page-faults", "Page-Faults").replace("folded", "Folded");
    assert!(parse(shouted.as_bytes()).unwrap() == parse(text.as_bytes()).unwrap());
    assert!(error_message("demangle = 'all'").contains("use one of none, simplified, templates, full"));
}
