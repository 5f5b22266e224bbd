//! The HotSpot JVM: the daemon's end of the steps in `profiler_common::runtimes::hotspot`.

mod assembly;
mod layout;
mod method;
mod names;
mod nmethod;
mod stream;
mod tables;

use std::ops::Range;

use profiler_common::{
    runtimes::hotspot::{Blob, BlobHeader, Steps},
    walker::RuntimeFrame,
};

pub use self::names::stable_class_name;
use self::{
    layout::Layout,
    tables::{Exports, Tables},
};
use super::jit::{About, Discovered, Jit, NotWalked, Reader};
use crate::{
    binary::Image,
    profile::{FrameKind, Line},
};

const MAX_STUB_NAME_BYTES: usize = 256;

pub struct HotSpot;

impl Jit for HotSpot {
    const ABOUT: About = About {
        language: "Java",
        frame_type: "jvm",
        frame_kind: FrameKind::Jit,
        perf_map_advice: "Start java with -XX:+PreserveFramePointer, and run `jcmd PID Compiler.perfmap` or add \
                          -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit.",
    };

    type Steps = Steps;
    type Facts = (Exports, Vec<Range<u64>>);
    type Layout = Layout;

    fn is_likely_file(file_name: &[u8]) -> bool {
        file_name.starts_with(b"libjvm")
    }

    fn inspect(image: &Image) -> Option<Self::Facts> {
        Some((Exports::of(image)?, assembly::routines(image)))
    }

    fn code_in_binary((_, routines): &Self::Facts) -> Vec<Range<u64>> {
        routines.clone()
    }

    fn discover((exports, _): &Self::Facts, bias: u64, memory: &Reader) -> Result<Discovered<Self>, NotWalked> {
        let layout = Layout::of(&Tables::read(exports, bias, memory)?, memory)?;
        let settings = layout.settings();
        let heaps = settings.heaps.iter().filter(|heap| heap.bytes > 0);
        let generated_code = Some(heaps.map(|heap| heap.start..heap.start.saturating_add(heap.bytes)).collect());
        Ok(Discovered { version: format!("HotSpot, JDK {}", layout.jdk), layout, settings, generated_code })
    }

    fn describe(layout: &Layout, frame: RuntimeFrame, memory: &Reader) -> Option<Vec<Line>> {
        let RuntimeFrame { key, position } = frame;
        if frame != RuntimeFrame::at(key.address) {
            return match layout.settings().is_in_code_cache(key.address) {
                true => nmethod::describe(layout, memory, frame),
                false => Some(vec![method::describe(layout, memory, key.address, Some(key.check), position)?]),
            };
        }
        let mut header: BlobHeader = bytemuck::Zeroable::zeroed();
        // A method's address may be reused, so it is named only by a key.
        let stub = Blob::at(&layout.settings(), &mut header, memory, key.address).filter(|it| it.is_nmethod == 0)?;
        let name =
            memory.c_string(memory.pointer(stub.start, layout.settings().offsets.blob_name)?, MAX_STUB_NAME_BYTES)?;
        (!name.is_empty()).then(|| vec![Line::named(&name)])
    }
}
