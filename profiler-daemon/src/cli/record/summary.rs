//! What `record` says at the end: how good the profile is, and what would improve it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use profiler_common::unwind::End;

use crate::{
    collector::Metrics,
    profile::{FrameKind, OOM_KILL_LABEL, Profile, ProfileType, Scale, label, printable},
};

/// Smaller shares are not mentioned.
const NOTABLE: f64 = 0.02;

pub fn of(
    profile: &Profile,
    profile_type: ProfileType,
    metrics: &Metrics,
    has_names: bool,
    path: Option<&Path>,
) -> String {
    let (samples, lost) = (metrics.samples_delivered(), metrics.samples_lost());
    let mut lines = vec![format!("{samples} samples in {:.1} s", profile.duration_nanos as f64 / 1e9)];
    let outcomes: Vec<_> = metrics.outcomes().map(|(end, count)| (end, count as f64 / samples.max(1) as f64)).collect();
    let unnamed = unnamed_by_file(profile);
    if samples == 0 && !profile_type.is_snapshot {
        lines.push("Nothing in scope was sampled: record for longer, or raise --frequency.".into());
    } else if samples > 0 {
        let complete = outcomes.iter().find(|(end, _)| *end == End::Complete).map_or(0.0, |(_, share)| *share);
        lines[0] += &format!(": {:.1}% of stacks complete", 100.0 * complete);
        if has_names {
            lines[0] += &format!(", {:.1}% of frames named", 100.0 * (1.0 - unnamed.values().sum::<f64>()));
        }
    }
    lines[0] += &format!(", {lost} lost{}", path.map_or(String::new(), |path| format!(". Wrote {}", path.display())));
    if profile_type.is_snapshot {
        lines.extend(of_memory(profile, profile_type));
    }
    if lost > 0 {
        lines.push("Samples were lost: lower --frequency, or raise ring_size in the config file.".into());
    }
    if let cut @ 1.. = ["callers", "labels"].map(|what| metrics.detail_dropped.of(what).get()).iter().sum::<u64>() {
        lines.push(format!(
            "{cut} samples lost their callers to the memory budget: raise memory_budget in the config file."
        ));
    }
    for (end, share) in outcomes.into_iter().filter(|(_, share)| *share >= NOTABLE) {
        lines.extend(advice_for(end).map(|advice| format!("{:.0}% of stacks were cut {advice}.", 100.0 * share)));
    }
    let mut unnamed: Vec<_> = unnamed.into_iter().filter(|(_, share)| has_names && *share >= NOTABLE).collect();
    unnamed.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    for (file, share) in unnamed.into_iter().take(3) {
        let advice = match file {
            "" => "are in code that no file describes: a JIT names it in a perf map".into(),
            crate::profile::KERNEL => {
                "are unnamed in the kernel: grant CAP_SYSLOG, and set kernel.kptr_restrict below 2".into()
            }
            _ => format!("are unnamed in {file:?}: install its debug symbols, or set DEBUGINFOD_URLS"),
        };
        lines.push(format!("{:.0}% of frames {advice}.", 100.0 * share));
    }
    lines.extend(metrics.runtimes.hints());
    lines.join("\n") + "\n"
}

fn of_memory(profile: &Profile, profile_type: ProfileType) -> Vec<String> {
    if profile.samples.is_empty() && profile_type == ProfileType::HEAP {
        let advice = "No allocation was seen. An allocator that is linked statically needs its symbols, and only what \
            is allocated after the start counts. --memory resident works for any program.";
        return vec![advice.into()];
    }
    let (scale, name) = (Scale::of(profile), profile.value_types.get(profile.default_value).map_or("", |it| &it.name));
    let killed = profile.label_sets.iter().filter(|labels| label(labels, OOM_KILL_LABEL).is_some());
    let pids: BTreeSet<_> = killed.filter_map(|labels| label(labels, "pid")).collect();
    let kills = pids.into_iter().map(|pid| printable(&format!("Process {pid} was killed for lack of memory.")));
    [format!("The total of {name} is {}.", scale.value(scale.total))].into_iter().chain(kills).collect()
}

/// The share of all frames that lacks a name, by the path of their file.
fn unnamed_by_file(profile: &Profile) -> BTreeMap<&str, f64> {
    let mut uses = vec![0; profile.frames.len()];
    for sample in &profile.samples {
        let count = sample.values.first().copied().unwrap_or(0);
        profile.stacks[sample.stack as usize].iter().for_each(|frame| uses[*frame as usize] += i128::from(count));
    }
    let frames = || profile.frames.iter().zip(&uses).filter(|(frame, _)| frame.kind != FrameKind::Marker);
    let (total, mut shares) = (frames().map(|(_, uses)| uses).sum::<i128>().max(1), BTreeMap::new());
    for (frame, uses) in frames().filter(|(frame, _)| frame.lines.is_empty()) {
        let fallback = if frame.kind == FrameKind::Kernel { crate::profile::KERNEL } else { "" };
        let path = frame.mapping.map_or(fallback, |mapping| &profile.mappings[mapping as usize].path);
        *shares.entry(path).or_default() += *uses as f64 / total as f64;
    }
    shares
}

fn advice_for(end: End) -> Option<&'static str> {
    Some(match end {
        End::Complete => return None,
        End::NoUnwindInfo => {
            "in code without unwind data: build it with -fasynchronous-unwind-tables, or add .cfi directives"
        }
        End::NoFramePointer => "in generated code without frame pointers: have the runtime keep them",
        End::BadFrame | End::UnreadableStack | End::UnknownCode | End::ComplexRule => {
            "where the unwind data does not fit the stack"
        }
        End::TooDeep => "at the limit of 2,048 frames",
        End::RulesUnavailable => {
            "in files that could not be read, or in a JIT that had exited: run as root, or record for longer"
        }
        End::NoSpaceForCopy => "for lack of space: lower --frequency, or raise ring_size in the config file",
        End::CopyTooShort => "before their rules were loaded: record for longer",
        End::StaleRules => "in code that had just replaced other code",
        End::Is32Bit => "in 32-bit Arm processes, of which only the sampled function is known",
    })
}
