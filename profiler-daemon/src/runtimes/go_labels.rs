//! Go's pprof labels: the daemon's end of `profiler_common::runtimes::go_labels`.

use profiler_common::{
    item::{Item, Items},
    runtimes::{
        go_labels::{KEY, Target, VALUE, WALKER},
        interpreter::Placement,
    },
    walker::{RuntimeFrame, Walker},
};

use super::{
    interface::{Instance, MappedBinary, Naming, ReadNow, Runtime, Services},
    interpreter::settings_words,
    request_labels::RequestLabels,
};
use crate::{
    binary::{Image, go},
    clock::Time,
    helper::Encoded,
};

pub struct GoLabels;

impl Runtime for GoLabels {
    fn walker(&self) -> Walker {
        WALKER
    }

    fn has_frames(&self) -> bool {
        false
    }

    fn inspect(&self, image: &Image) -> Option<Encoded> {
        Some(Encoded(bytemuck::bytes_of(&go::labels_target(image)?).into()))
    }

    fn attach(&self, binary: Option<MappedBinary>, _services: Services) -> Result<Box<dyn Instance>, String> {
        let settings = binary.and_then(|binary| {
            let target: Target = bytemuck::try_pod_read_unaligned(&binary.facts.0).ok()?;
            Some(settings_words(&Placement::new(binary.bias, &binary.code), &target))
        });
        Ok(Box::new(Goroutines { settings: settings.ok_or("The labels of a Go program cannot be read.")? }))
    }

    fn examine(&self, _binary: &MappedBinary, _read: &mut ReadNow) -> Result<String, String> {
        Ok("Go's list of pprof labels".into())
    }
}

struct Goroutines {
    settings: Vec<u64>,
}

impl Instance for Goroutines {
    fn walker_settings(&self) -> Vec<u64> {
        self.settings.clone()
    }

    fn request_labels(&self, items: Items, labels: &mut RequestLabels) {
        let mut key = None;
        for item in items.of(WALKER.id) {
            match (item, key.take()) {
                (Item::Data(data), _) if data.kind == KEY => key = Some(data.bytes),
                (Item::Data(data), Some(key)) if data.kind == VALUE => labels.add(key, data.bytes, data.value as usize),
                _ => {}
            }
        }
    }

    fn name(&mut self, _frame: RuntimeFrame) -> Naming {
        Naming::Unknown
    }

    fn sweep(&mut self, _earliest_sample: Time) -> bool {
        false
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(&*self.settings)
    }
}
