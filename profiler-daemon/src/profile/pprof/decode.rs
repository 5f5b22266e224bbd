//! Reading pprof, ours and that of other profilers. Every index and ID in it is checked.

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use prost::Message;

use super::{Pruning, wire};
use crate::profile::{Frame, FrameKind, Labels, Line, Mapping, Profile, Sample, Text, ValueType};

/// What a pprof file holds.
pub struct Decoded {
    /// Its parts are as in the file, so some may be repeated or unused. Merging removes those.
    pub profile: Profile,
    /// The frames that the file asks to hide. They go by name, so this is applied once raw addresses are named.
    pub pruning: Option<Pruning>,
}

/// Reads a profile that is not gzipped.
pub fn decode(bytes: &[u8]) -> Result<Decoded> {
    let mut message = wire::Profile::decode(bytes).ok().context("its protocol buffer is damaged or cut short")?;
    let strings = std::mem::take(&mut message.strings);
    ensure!(strings.first().is_some_and(Vec::is_empty), "its string table is missing");
    let strings = Strings(strings.into_iter().map(|text| String::from_utf8_lossy(&text).into()).collect());

    let mut profile = header(&message, &strings)?;
    profile.mappings = message.mappings.iter().map(|mapping| strings.mapping(mapping)).collect::<Result<_>>()?;
    profile.frames = frames(&message, &strings, &profile.mappings)?;
    add_samples(&mut profile, &message, &strings)?;
    let pruning = Pruning::new(&strings.get(message.drop_frames)?, &strings.get(message.keep_frames)?)?;
    Ok(Decoded { profile, pruning })
}

fn header(message: &wire::Profile, strings: &Strings) -> Result<Profile> {
    let value_types = message.sample_types.iter().map(|kind| strings.value_type(kind)).collect::<Result<Vec<_>>>()?;
    let default_name = strings.get(message.default_sample_type)?;
    let default_value = value_types.iter().position(|kind| kind.name == default_name);
    let period_type = message.period_type.as_ref().map(|kind| strings.value_type(kind)).transpose()?;
    Ok(Profile {
        default_value: default_value.unwrap_or(value_types.len().saturating_sub(1)),
        value_types,
        period: period_type.map(|kind| (kind, message.period)),
        start_nanos: message.time_nanos,
        duration_nanos: message.duration_nanos,
        unrecorded_nanos: message.unrecorded_nanos,
        comments: message.comments.iter().map(|index| Ok(strings.get(*index)?.to_string())).collect::<Result<_>>()?,
        ..Profile::default()
    })
}

fn frames(message: &wire::Profile, strings: &Strings, mappings: &[Mapping]) -> Result<Vec<Frame>> {
    let mapping_ids = Ids::new("mapping", message.mappings.iter().map(|mapping| mapping.id))?;
    let function_ids = Ids::new("function", message.functions.iter().map(|function| function.id))?;
    let line = |line: &wire::Line| {
        let function = message.functions.get(function_ids.index(line.function_id)? as usize);
        function.map_or_else(|| Ok(Line::default()), |function| strings.line(function, line))
    };
    let frame = |location: &wire::Location| {
        // pprof treats an unknown mapping ID as no mapping.
        let mapping = mapping_ids.find(location.mapping_id);
        let in_kernel = mapping.and_then(|id| mappings.get(id as usize)).is_some_and(|m| m.path.starts_with("[kernel"));
        let mut lines = Vec::with_capacity(location.lines.len());
        for entry in location.lines.iter().filter(|line| line.function_id != 0) {
            lines.push(line(entry)?);
        }
        if lines.iter().all(|line| line.function.is_empty()) {
            lines.clear();
        }
        let kind = match wire::KINDS.get(location.kind as usize).copied().unwrap_or_default() {
            FrameKind::Native if in_kernel => FrameKind::Kernel,
            kind => kind,
        };
        Ok(Frame {
            kind,
            mapping,
            address: location.address,
            function_start: location.function_start,
            lines,
            ..Frame::default()
        })
    };
    message.locations.iter().map(frame).collect()
}

fn add_samples(profile: &mut Profile, message: &wire::Profile, strings: &Strings) -> Result<()> {
    let location_ids = Ids::new("location", message.locations.iter().map(|location| location.id))?;
    let mut label_sets = HashMap::<&[wire::Label], u32>::default();
    for (stack, sample) in (0..).zip(&message.samples) {
        let (values, types) = (sample.values.len(), profile.value_types.len());
        ensure!(values == types, "a sample has {values} values for {types} sample types");
        let mut frames = Vec::with_capacity(sample.location_ids.len());
        for id in &sample.location_ids {
            frames.push(location_ids.index(*id)?);
        }
        profile.stacks.push(frames.into());
        let unused = profile.label_sets.len() as u32;
        let labels = *label_sets.entry(&sample.labels).or_insert(unused);
        if labels == unused {
            profile.label_sets.push(strings.labels(&sample.labels)?);
        }
        profile.samples.push(Sample { stack, labels, values: sample.values.as_slice().into() });
    }
    Ok(())
}

/// The index of each ID in its table.
struct Ids {
    table: &'static str,
    /// Nearly every writer counts from 1, and then no look-up is needed.
    counted: u32,
    others: HashMap<u64, u32>,
}

impl Ids {
    fn new(table: &'static str, ids: impl Iterator<Item = u64>) -> Result<Self> {
        let mut this = Self { table, counted: 0, others: HashMap::default() };
        for (index, id) in (0u32..).zip(ids) {
            if index == this.counted && id == u64::from(index) + 1 {
                this.counted += 1;
            } else {
                let is_new = id > this.counted.into() && this.others.insert(id, index).is_none();
                ensure!(is_new, "the {table} ID {id} is reserved or used twice");
            }
        }
        Ok(this)
    }

    fn find(&self, id: u64) -> Option<u32> {
        if (1..=self.counted.into()).contains(&id) { Some(id as u32 - 1) } else { self.others.get(&id).copied() }
    }

    fn index(&self, id: u64) -> Result<u32> {
        self.find(id).with_context(|| format!("it lacks the {} with ID {id}", self.table))
    }
}

struct Strings(Vec<Text>);

impl Strings {
    fn get(&self, index: u64) -> Result<Text> {
        self.0.get(index as usize).cloned().with_context(|| format!("it lacks string {index}"))
    }

    fn value_type(&self, kind: &wire::ValueType) -> Result<ValueType> {
        Ok(ValueType { name: self.get(kind.name)?, unit: self.get(kind.unit)? })
    }

    fn mapping(&self, mapping: &wire::Mapping) -> Result<Mapping> {
        let wire::Mapping { start, limit, file_offset, .. } = *mapping;
        Ok(Mapping { path: self.get(mapping.path)?, build_id: self.get(mapping.build_id)?, start, limit, file_offset })
    }

    fn line(&self, function: &wire::Function, line: &wire::Line) -> Result<Line> {
        Ok(Line {
            function: self.get(if function.name == 0 { function.system_name } else { function.name })?,
            system_name: self.get(if function.system_name == 0 { function.name } else { function.system_name })?,
            file: self.get(function.file)?,
            line: line.line.try_into().unwrap_or(0),
            start_line: function.start_line.try_into().unwrap_or(0),
            discriminator: line.discriminator,
        })
    }

    /// A number becomes text, and of several values with one name the first stays.
    fn labels(&self, labels: &[wire::Label]) -> Result<Labels> {
        let pair = |label: &wire::Label| {
            let value = if label.text == 0 { label.number.to_string().into() } else { self.get(label.text)? };
            Ok((self.get(label.key)?, value))
        };
        let set = labels.iter().filter(|label| label.text != 0 || label.number != 0);
        let mut labels = set.map(pair).collect::<Result<Labels>>()?;
        labels.sort_by(|a, b| a.0.cmp(&b.0));
        labels.dedup_by(|a, b| a.0 == b.0);
        Ok(labels)
    }
}
