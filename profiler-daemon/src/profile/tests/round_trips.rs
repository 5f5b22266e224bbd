use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::profile::symbols_file::{self, SymbolsFile};

/// Any text at all, separators and control characters among it.
const HOSTILE: &str = "(?s)([a-c; #%_]|.){1,6}";
/// What the line-based formats keep as it is: no space at either end, and no number for a last word.
const TIDY: &str = "[a-cé]([a-c;:%<> 0-9#]{0,5}[a-c)])?";

fn line(text: &'static str) -> impl Strategy<Value = Line> {
    (text, text, option::of(text), 0..100u32).prop_map(|(function, system_name, file, line)| Line {
        function: function.into(),
        system_name: system_name.into(),
        file: file.unwrap_or_default().into(),
        line,
        start_line: line / 2,
        discriminator: line % 3,
    })
}

fn profile(text: &'static str) -> impl Strategy<Value = Profile> {
    use FrameKind::*;
    let kind = select(vec![Native, Kernel, Jit, Interpreted, Marker]);
    let frame = (kind, option::of(0..2u32), option::of(any::<u64>()), vec(line(text), 0..3));
    let sample = (vec(any::<prop::sample::Index>(), 0..6), text, 1..1i64 << 30);
    (text, any::<u32>(), vec(frame, 1..8), vec(sample, 0..8)).prop_map(|(path, start, frames, samples)| {
        let mut builder = Builder::default();
        builder.mapping(mapping(&format!("/{path}"), "", start.into()));
        builder.mapping(mapping("/lib", "00ff", u64::MAX - 0x1000));
        let frame = |(address, (kind, mapping, function_start, lines)): (u64, (_, Option<u32>, _, _))| {
            builder.frame(Frame {
                kind,
                mapping,
                address: mapping.map_or(0, |_| address),
                function_start,
                lines,
                ..Frame::default()
            })
        };
        let frames: Vec<_> = (0..).zip(frames).map(frame).collect();
        for (stack, comm, count) in samples {
            let stack = builder.stack(&stack.iter().map(|index| *index.get(&frames)).collect::<Vec<_>>());
            let labels = builder.labels(vec![("pid".into(), "7".into()), ("comm".into(), comm.into())]);
            builder.add(stack, labels, &[count, count * PERIOD_NANOS]);
        }
        builder.finish(Profile { comments: vec![path], ..cpu_header() })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn pprof_keeps_everything(profile in profile(HOSTILE)) {
        let read = pprof::decode(&pprof::encode(&profile)).unwrap().profile;
        prop_assert_eq!((&read.mappings, &read.frames), (&profile.mappings, &profile.frames));
        prop_assert_eq!(read.with_samples(&read.samples), profile.with_samples(&profile.samples));
    }

    #[test]
    fn folded_text_survives_a_round_trip_through_pprof(profile in profile(TIDY)) {
        let text = shown(&profile, Format::Folded);
        let read = pprof::decode(&pprof::encode(&read_folded(&text).unwrap())).unwrap().profile;
        prop_assert_eq!(shown(&read, Format::Folded), text);
    }

    #[test]
    fn no_name_breaks_a_folded_line_or_a_graph(profile in profile(HOSTILE)) {
        // A last line of our own, so that names that end in numbers cannot look like a comparison.
        let text = shown(&profile, Format::Folded) + "end 0\n";
        prop_assert_eq!(read_folded(&text).unwrap().total(0), profile.total(0));
        let total = format!("total_samples=\"{}\"", profile.total(0));
        prop_assert!(profile.samples.is_empty() || shown(&profile, Format::Svg).contains(&total));
    }

    #[test]
    fn folded_stacks_are_distinct_and_in_byte_order(profile in profile("[a!z]{1,2}")) {
        let text = shown(&profile, Format::Folded);
        let stacks = text.lines().map(|line| line.rsplit_once(' ').unwrap().0);
        prop_assert!(stacks.is_sorted_by(|one, next| one < next), "{text}");
    }

    #[test]
    fn a_symbols_file_gives_the_names_back(profile in profile(TIDY)) {
        let file = written(|out| symbols_file::write(&profile, out));
        let mut raw = profile.clone();
        raw.frames.iter_mut().filter(|frame| frame.mapping.is_some()).for_each(|frame| frame.lines.clear());
        SymbolsFile::read(&text::lines(file.as_bytes()).unwrap()).unwrap().name(&mut raw);
        let detail = Detail { file: true, line: true, address: true };
        let [named, expected] = [&raw, &profile].map(|profile| written(|out| folded::write(profile, detail, out)));
        prop_assert_eq!(named, expected);
    }

    #[test]
    fn damaged_pprof_is_refused_or_sound(profile in profile(TIDY), damage in vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut bytes = pprof::encode(&profile);
        damage.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
        if let Ok(pprof::Decoded { profile, .. }) = pprof::decode(&bytes) {
            prop_assert!(profile.stacks.iter().flatten().all(|id| (*id as usize) < profile.frames.len()));
            prop_assert!(profile.samples.iter().all(|sample| sample.values.len() == profile.value_types.len()));
            prop_assert!(!shown(&profile.with_samples(&profile.samples), Format::Top).is_empty());
        }
    }
}
