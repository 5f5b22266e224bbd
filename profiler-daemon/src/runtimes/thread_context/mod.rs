//! OpenTelemetry's thread context (OTEP 4947): the daemon's end of `profiler_common::runtimes::thread_context`.

mod process_context;

use std::{cell::RefCell, rc::Rc};

use object::elf;
use profiler_common::{
    item::{Item, Items},
    runtimes::{
        interpreter::{Placement, ThreadLocal},
        thread_context::{HEADER_BYTES, WALKER},
    },
    walker::{RuntimeFrame, Walker},
};

use super::{
    interface::{Instance, MappedBinary, Naming, ReadNow, Runtime, Services},
    interpreter::settings_words,
    jit::Reader,
    request_labels::RequestLabels,
};
use crate::{
    binary::{Image, SymbolTable, hex, thread_local, thread_local_in_got},
    clock::Time,
    helper::{Encoded, ProcessMemory, Reply, Request, RequestQueue},
    process::{Backing, Mapping},
    profile::TRACE_LABELS,
};

const VARIABLE: &str = "otel_thread_ctx_v1";
/// A program that does not export the variable is searched for it only if that is quick.
const MAX_SEARCHED_NAME_BYTES: usize = 1 << 20;
const SMALL_LIBRARY_BYTES: u64 = 256 << 10;
/// The pause before the names of attributes are read again. It doubles each time.
const FIRST_PAUSE_NANOS: u64 = 100_000_000;
const LONGEST_PAUSE_NANOS: u64 = 60_000_000_000;

pub struct ThreadContext;

impl Runtime for ThreadContext {
    fn walker(&self) -> Walker {
        WALKER
    }

    fn has_frames(&self) -> bool {
        false
    }

    /// A library that only sets the context may never get a sample. The system's many libraries are left alone, unless
    /// their name says otherwise.
    fn may_be_in_unsampled(&self, mapping: &Mapping) -> bool {
        let Backing::File { path, .. } = &*mapping.backing else { return false };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_systems = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|folder| path.starts_with(folder));
        let is_small = mapping.range.end - mapping.range.start <= SMALL_LIBRARY_BYTES;
        ["otel", "opentelemetry", "ddtrace", "datadog"].iter().any(|part| name.contains(part))
            || is_small && !is_systems
    }

    fn inspect(&self, image: &Image) -> Option<Encoded> {
        let defined_in = |symbols: SymbolTable| {
            let is_variable = |name: &[u8], kind| name == VARIABLE.as_bytes() && kind == elf::STT_TLS;
            let (_, symbol) = symbols.defined().find(|(name, symbol)| is_variable(name, symbol.kind))?;
            thread_local(image, Some(symbol.address..symbol.address.checked_add(8)?))
        };
        let found = match SymbolTable::dynamic(image).filter(|symbols| symbols.mentions(VARIABLE)) {
            Some(symbols) => thread_local_in_got(image, &symbols, VARIABLE).or_else(|| defined_in(symbols)),
            None => {
                let symbols = image.segment(elf::PT_TLS).and_then(|_| SymbolTable::full(image))?;
                Some(symbols)
                    .filter(|it| it.strings.len() <= MAX_SEARCHED_NAME_BYTES && it.mentions(VARIABLE))
                    .and_then(defined_in)
            }
        };
        Some(Encoded(bytemuck::bytes_of(&found.filter(|_| image.is_64_bit())?).into()))
    }

    fn read(&self, question: &Encoded, memory: &dyn ProcessMemory) -> Option<Encoded> {
        Some(Encoded::new(
            &process_context::attribute_keys(question.decode()?, &Reader::new(memory)).unwrap_or_default(),
        ))
    }

    fn attach(&self, binary: Option<MappedBinary>, services: Services) -> Result<Box<dyn Instance>, String> {
        let settings = binary.and_then(|binary| {
            let pointer: ThreadLocal = bytemuck::try_pod_read_unaligned(&binary.facts.0).ok()?;
            Some(settings_words(&Placement::new(binary.bias, &binary.code), &pointer))
        });
        let settings = settings.ok_or("The thread context of a program cannot be read.")?;
        let threads = Threads { settings, services, keys: Rc::default(), next_read: 0, pause_nanos: FIRST_PAUSE_NANOS };
        threads.read_keys();
        Ok(Box::new(threads))
    }

    fn examine(&self, _binary: &MappedBinary, _read: &mut ReadNow) -> Result<String, String> {
        Ok("OpenTelemetry's thread context".into())
    }
}

struct Threads {
    settings: Vec<u64>,
    services: Services,
    /// The names of attributes, by their index. A process only ever adds to them.
    keys: Rc<RefCell<Vec<String>>>,
    next_read: Time,
    pause_nanos: u64,
}

impl Threads {
    fn read_keys(&self) {
        let (services, keys) = (self.services.clone(), self.keys.clone());
        let request = Request::ProcessContext { pid: self.services.process().pid };
        self.services.ask(RequestQueue::Proc, request, move |reply| {
            let Ok(Reply::ProcessContext(address)) = reply else { return };
            services.read_memory(&address, move |answer| {
                let read: Vec<String> = answer.unwrap_or_default();
                if read.len() > keys.borrow().len() && process_context::is_within_limits(&read) {
                    keys.replace(read);
                }
            });
        });
    }
}

/// The index of its name, and its value.
type Attribute<'a> = (usize, &'a [u8]);

/// The header and the attributes of the record in a sample.
fn record_in(items: Items<'_>) -> Option<(&[u8; HEADER_BYTES], impl Iterator<Item = Attribute<'_>>)> {
    let Item::Data(data) = items.of(WALKER.id).next()? else { return None };
    let (header, mut rest) = data.bytes.split_first_chunk()?;
    let attributes = std::iter::from_fn(move || {
        let (&[key, length], after) = rest.split_first_chunk()?;
        let (value, after) = after.split_at_checked(length.into())?;
        rest = after;
        Some((key.into(), value))
    });
    Some((header, attributes))
}

impl Instance for Threads {
    fn walker_settings(&self) -> Vec<u64> {
        self.settings.clone()
    }

    fn observe(&mut self, items: Items, time: Time) {
        let known = self.keys.borrow().len();
        if time >= self.next_read && record_in(items).is_some_and(|(_, mut all)| all.any(|(key, _)| key >= known)) {
            self.next_read = time + self.pause_nanos;
            self.pause_nanos = LONGEST_PAUSE_NANOS.min(2 * self.pause_nanos);
            self.read_keys();
        }
    }

    fn request_labels(&self, items: Items, labels: &mut RequestLabels) {
        let Some((header, attributes)) = record_in(items) else { return };
        for (name, id) in TRACE_LABELS.iter().zip([&header[..16], &header[16..24]]) {
            if id.iter().any(|byte| *byte != 0) {
                labels.add(name.as_bytes(), hex(id).as_bytes(), 0);
            }
        }
        let keys = self.keys.borrow();
        for (key, value) in attributes.filter_map(|(index, value)| Some((keys.get(index)?, value))) {
            labels.add(key.as_bytes(), value, value.len());
        }
    }

    fn name(&mut self, _frame: RuntimeFrame) -> Naming {
        Naming::Unknown
    }

    fn sweep(&mut self, _earliest_sample: Time) -> bool {
        false
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(&*self.settings) + self.keys.borrow().iter().map(|key| size_of_val(key) + key.len()).sum::<usize>()
    }
}
