//! Tests that go through several of the formats and operations, and the profiles that they use.

mod builds;
mod operations;
mod ranking;
mod reading;
mod round_trips;
mod shortening;
mod user_frames;

use super::*;

pub const PERIOD_NANOS: i64 = 10_000_000;

pub fn cpu_header() -> Profile {
    let cpu = ValueType::new("cpu", "nanoseconds");
    Profile {
        value_types: vec![ValueType::new("samples", "count"), cpu.clone()],
        default_value: 1,
        period: Some((cpu, PERIOD_NANOS)),
        start_nanos: 1_700_000_000_000_000_000,
        duration_nanos: 1_000_000_000,
        ..Profile::default()
    }
}

/// A CPU profile from rows of `name=value …` labels, a `root;…;leaf` stack and its samples.
pub fn cpu_profile<'a>(rows: impl IntoIterator<Item = (&'a str, &'a str, i64)>) -> Profile {
    let mut builder = Builder::default();
    for (labels, stack, samples) in rows {
        let frame = |name| builder.frame(Frame { lines: vec![Line::named(name)], ..Frame::default() });
        let frames: Vec<_> = stack.rsplit(';').map(frame).collect();
        let pairs = labels.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let labels = builder.labels(pairs.map(|(name, value)| (name.into(), value.into())).collect());
        let stack = builder.stack(&frames);
        builder.add(stack, labels, &[samples, samples * PERIOD_NANOS]);
    }
    builder.finish(cpu_header())
}

/// A CPU profile of the service `shop`, from rows of a `root;…;leaf` stack and its samples. A frame is `name` or
/// `0xADDRESS` in the build `build_id` of `/srv/shop`, `name@/path` in another binary, `name (file)` in a script, or a
/// marker. `+` joins a function and those that were inlined into it.
pub fn program_profile<S: AsRef<str>>(build_id: &str, rows: impl IntoIterator<Item = (S, i64)>) -> Profile {
    let mut builder = Builder::default();
    let labels = builder.labels(vec![("service".into(), "shop".into()), ("exe".into(), "/srv/shop".into())]);
    for (stack, samples) in rows.into_iter().filter(|(_, samples)| *samples > 0) {
        let mut frame = |text: &str| {
            if let Some((name, file)) = text.strip_suffix(')').and_then(|text| text.split_once(" (")) {
                let lines = vec![Line { file: file.into(), ..Line::named(name) }];
                return Frame { kind: FrameKind::Interpreted, lines, ..Frame::default() };
            }
            let (names, path) = text.split_once('@').unwrap_or((text, "/srv/shop"));
            let binary = builder.mapping(mapping(path, if path == "/srv/shop" { build_id } else { "1b" }, 0));
            let kind = if path == KERNEL { FrameKind::Kernel } else { FrameKind::Native };
            match names.strip_prefix("0x") {
                Some(digits) => raw(binary, u64::from_str_radix(digits, 16).unwrap()),
                None if names.starts_with('[') => Frame::marker(names),
                None => Frame { mapping: Some(binary), ..named(kind, &Vec::from_iter(names.rsplit('+'))) },
            }
        };
        let frames: Vec<_> = stack.as_ref().rsplit(';').map(&mut frame).collect();
        let frames: Vec<_> = frames.into_iter().map(|frame| builder.frame(frame)).collect();
        let stack = builder.stack(&frames);
        builder.add(stack, labels, &[samples, samples * PERIOD_NANOS]);
    }
    builder.finish(cpu_header())
}

pub fn snapshot_type() -> ProfileType {
    ProfileType::HEAP
}

/// A profile of [`snapshot_type`] from rows of a service, a function and the bytes that it holds. An object has 10
/// bytes, and three times as many were made as are held.
pub fn snapshot_profile(time: std::ops::Range<i64>, rows: &[(&str, &str, i64)]) -> Profile {
    let mut builder = Builder::default();
    for &(service, function, bytes) in rows {
        let frame = builder.frame(named(FrameKind::Native, &[function]));
        let (stack, labels) = (builder.stack(&[frame]), builder.labels(vec![("service".into(), service.into())]));
        builder.add(stack, labels, &[3 * bytes / 10, 3 * bytes, bytes / 10, bytes]);
    }
    builder.finish(Profile {
        value_types: snapshot_type().value_types(),
        default_value: 3,
        start_nanos: time.start,
        duration_nanos: time.end - time.start,
        ..Profile::default()
    })
}

/// `hog` has 500 rare stacks of 40 names of 20,000 bytes, 400 MB as text. `app` has 20 ordinary ones, just as rare.
pub fn with_long_names() -> Profile {
    let (mut builder, mut random) = (Builder::default(), fastrand::Rng::with_seed(1));
    for (comm, name_length, stacks, depth) in [("hog", 20_000, 500, 40), ("app", 20, 20, 10)] {
        let labels = builder.labels(vec![("comm".into(), comm.into())]);
        let frame = |index| builder.frame(named(FrameKind::Native, &[&format!("{comm}{index:_<name_length$}")]));
        let frames: Vec<_> = (0..64).map(frame).collect();
        for _ in 0..stacks {
            let stack = builder.stack(&(0..depth).map(|_| frames[random.usize(..64)]).collect::<Vec<_>>());
            builder.add(stack, labels, &[1, PERIOD_NANOS]);
        }
    }
    builder.finish(cpu_header())
}

pub fn written(write: impl FnOnce(&mut dyn std::io::Write) -> anyhow::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

pub fn shown(profile: &Profile, format: Format) -> String {
    written(|out| write(profile, format, &Style::default(), out))
}

fn read_folded(text: &str) -> anyhow::Result<Profile> {
    folded::read(&text::lines(text.as_bytes())?)
}

fn mapping(path: &str, build_id: &str, start: u64) -> Mapping {
    Mapping { path: path.into(), build_id: build_id.into(), start, limit: start + 0x1000, file_offset: 0 }
}

/// One stack of `frames`, which are given from the root, with 2 samples.
fn one_stack(mappings: Vec<Mapping>, frames: Vec<Frame>) -> Profile {
    Profile {
        stacks: vec![(0..frames.len() as u32).rev().collect()],
        label_sets: vec![vec![("comm".into(), "app".into())]],
        samples: vec![Sample { stack: 0, labels: 0, values: [2, 2 * PERIOD_NANOS].into() }],
        mappings,
        frames,
        ..cpu_header()
    }
}

fn raw(mapping: u32, address: u64) -> Frame {
    Frame { mapping: Some(mapping), address, ..Frame::default() }
}

fn named(kind: FrameKind, innermost_first: &[&str]) -> Frame {
    Frame { kind, lines: innermost_first.iter().map(|name| Line::named(name)).collect(), ..Frame::default() }
}
