use super::*;

fn sum(profiles: &[&Profile]) -> anyhow::Result<Profile> {
    let mut merger = Merger::default();
    profiles.iter().try_for_each(|profile| merger.add(profile))?;
    Ok(merger.finish())
}

fn words(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn each_kind_of_frame_is_folded_as_documented() {
    let python = Line { file: "shop/cart.py".into(), line: 41, ..Line::named("Cart.total") };
    let profile = one_stack(
        vec![mapping("/lib/libfoo.so.1", "ab", 0x1000), mapping(KERNEL, "", 0)],
        vec![
            named(FrameKind::Marker, &[TRUNCATED]),
            Frame { function_start: Some(0x1a20), ..raw(0, 0x1a2f) },
            Frame::default(),
            named(FrameKind::Native, &["inner", "f<[u8; 2]>\n"]),
            Frame { kind: FrameKind::Interpreted, lines: vec![python], ..Frame::default() },
            named(FrameKind::Jit, &["js"]),
            named(FrameKind::Kernel, &["sys_read"]),
            Frame { kind: FrameKind::Kernel, ..raw(1, 0x10) },
        ],
    );
    assert_eq!(
        shown(&profile, Format::Folded),
        "app;[truncated];libfoo.so.1+0x1a20;[unknown];f<[u8: 2]> ;inner_[i];Cart.total (shop/cart.py);js_[j];\
         sys_read_[k];[kernel] 2\n"
    );
    let detailed = written(|out| folded::write(&profile, Detail { file: false, line: true, address: true }, out));
    assert!(detailed.contains(";libfoo.so.1+0x1a2f;") && detailed.contains(";Cart.total (shop/cart.py:41);"));
}

#[test]
fn folded_counts_are_microseconds_off_cpu_and_events_for_an_event() {
    let mut profile = cpu_profile([("", "a", 3)]);
    for (name, unit, expected) in [("off_cpu", "nanoseconds", "a 30000\n"), ("cycles", "count", "a 30000000\n")] {
        profile.value_types[1] = ValueType::new(name, unit);
        assert_eq!(shown(&profile, Format::Folded), expected);
    }
}

#[test]
fn only_profiles_with_the_same_value_types_merge() {
    let cpu = cpu_profile([("comm=x", "a", 3)]);
    let twice = sum(&[&cpu, &cpu]).unwrap();
    assert_eq!((twice.total(1), twice.samples.len(), twice.duration_nanos), (6 * PERIOD_NANOS, 1, 2_000_000_000));

    let text = read_folded("x;a 4").unwrap();
    for pair in [[&cpu, &text], [&text, &cpu]] {
        let mixed = sum(&pair).unwrap();
        assert_eq!(shown(&pprof::decode(&pprof::encode(&mixed)).unwrap().profile, Format::Folded), "x;a 7\n");
    }

    let mut off_cpu = cpu.clone();
    off_cpu.value_types[1] = ValueType::new("off_cpu", "nanoseconds");
    assert!(sum(&[&cpu, &off_cpu]).unwrap_err().to_string().contains("off_cpu/nanoseconds"));
    assert!(sum(&[&text, &off_cpu]).is_err());
}

#[test]
fn runs_at_different_load_addresses_share_their_frames() {
    let run = |start| one_stack(vec![mapping("/bin/app", "ab", start)], vec![raw(0, start + 0x10)]);
    let merged = sum(&[&run(0x5000), &run(0x9000)]).unwrap();
    assert_eq!((merged.mappings.len(), shown(&merged, Format::Folded).as_str()), (1, "app;app+0x5010 4\n"));
}

#[test]
fn a_selection_keeps_no_parts_of_other_samples() {
    let profile = cpu_profile([("service=web", "main;serve", 3), ("service=db", "main;secret", 5)]);
    let web = profile.select(&r#"{service="web"}"#.parse().unwrap());
    assert_eq!(web, cpu_profile([("service=web", "main;serve", 3)]));
    let pattern = |text| NamePattern::new(text, &[&profile], Detail::default()).unwrap();
    assert_eq!(profile.focus(&pattern("^serve$")), web);
    assert_eq!(profile.ignore(&pattern("secret")), web);
}

#[test]
fn the_busiest_executable_is_the_first_mapping_in_pprof() {
    let mut profile = one_stack(vec![mapping("/libc", "01", 0), mapping("/app", "02", 0)], vec![raw(0, 1), raw(1, 2)]);
    profile.label_sets[0].push(("exe".into(), "/app".into()));
    let read = pprof::decode(&pprof::encode(&profile)).unwrap().profile;
    assert_eq!(&*read.mappings[0].path, "/app");
    assert_eq!(shown(&read, Format::Folded), "app;libc+0x1;app+0x2 2\n");
}

#[test]
fn the_top_table_counts_a_recursive_function_once() {
    let profile = cpu_profile([("", "main;walk;walk;walk", 3), ("", "main;walk;leaf", 1)]);
    assert_eq!(
        words(&shown(&profile, Format::Top)),
        [
            "Total cpu: 40.00ms in 4 samples over 1.00s",
            "self self% total total% function",
            "30.00ms 75.00% 40.00ms 100.00% walk",
            "10.00ms 25.00% 10.00ms 25.00% leaf",
            "0 0.00% 40.00ms 100.00% main",
        ]
    );
}

#[test]
fn a_difference_is_shown_in_each_format() {
    let base = cpu_profile([("", "main;less", 6), ("", "main;gone", 2)]);
    let new = cpu_profile([("", "main;less", 2), ("", "main;worker 3", 4)]);
    let diff = |format| written(|out| write_diff(&base, &new, format, &Style::default(), out));
    assert_eq!(diff(Format::Folded), "main;gone 2 0\nmain;less 6 2\nmain;worker 3 0 4\n");
    let top = words(&diff(Format::Top));
    assert_eq!(top[0], "Change in cpu: -20.00ms (-25.00% of the base's 80.00ms)");
    assert_eq!(top[2], "-40.00ms -50.00% -40.00ms -50.00% less");

    let svg = diff(Format::Svg);
    let colour = |name: &str| {
        let fill = svg.split_once(&format!("<title>{name}")).unwrap().1.split_once("rgb(").unwrap().1;
        fill.split([',', ')']).take(3).map(|part| part.parse().unwrap()).collect::<Vec<u8>>()
    };
    let (grown, shrunk) = (colour("worker"), colour("less"));
    assert!(grown[0] > grown[2] && shrunk[2] > shrunk[0], "{grown:?} {shrunk:?}");
}

#[test]
fn a_flame_graph_escapes_names_and_may_be_empty() {
    let svg = shown(&cpu_profile([("", "<script>x</script>;worker 3", 5)]), Format::Svg);
    assert!(svg.contains("&lt;script&gt;x") && svg.contains("worker\u{a0}3 (5 samples"));
    assert!(shown(&cpu_header(), Format::Svg).contains("No samples"));
}

#[test]
fn pprof_keeps_the_time_that_was_recorded() {
    let with_gap = Profile { unrecorded_nanos: 750_000_000, ..cpu_profile([("", "main", 3)]) };
    let read = pprof::decode(&pprof::encode(&with_gap)).unwrap().profile;
    assert!(shown(&read, Format::Top).starts_with("Total cpu: 30.00ms in 3 samples over 250.00ms\n"));
}

#[test]
fn every_format_gives_a_lowered_rate_and_folded_stacks_keep_it() {
    let full = cpu_profile([("comm=app", "main", 3)]);
    let lowered = Profile { comments: vec![remarks::lowered_rate(24, 97)], ..full.clone() };
    for format in [Format::Folded, Format::Svg, Format::Html, Format::Json, Format::Top] {
        let compared = written(|out| write_diff(&lowered, &full, format, &Style::default(), out));
        assert!([shown(&lowered, format), compared].iter().all(|it| it.contains("to 24 Hz from 97 Hz")), "{format:?}");
    }
    let folded = shown(&lowered, Format::Folded);
    assert!(folded.starts_with("# ") && folded.ends_with(" 0\napp;main 3\n"), "{folded}");
    assert_eq!(shown(&read_folded(&folded).unwrap(), Format::Folded), folded);
}
