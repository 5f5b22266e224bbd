//! What is found out about each listed process: its resident memory, its Go runtime's records, and its allocators.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use profiler_common::record::Header;

use super::{
    schedule::Ticket,
    work::{Finding, Inbox, Resolution},
};
use crate::{
    binary::go::Variables,
    collector::resolver::Need,
    helper::{Reply, Request, RequestQueue},
    process::{Backing, Shared},
    runtimes::{HelperCall, Inquiry, Services, go},
    sampler::Allocator,
    symbols::{self, Code, File},
};

/// The kernel takes over a second to remove the probes of each.
const MAX_PROBED_PROCESSES: usize = 32;
const GO_SAMPLING_IS_OFF: &str = "A Go program takes no samples of its heap: have it import runtime/pprof or \
    net/http/pprof, and leave runtime.MemProfileRate above 0. --memory resident needs neither.";
const GO_IS_UNKNOWN: &str = "A Go program's runtime was not recognised, so its heap and goroutines are not read.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GoQuestion {
    Heap,
    Goroutines,
}

#[derive(Default)]
pub struct Processes {
    /// By binary key, with `None` for a program that is not Go.
    go_variables: Shared<HashMap<u64, Option<Variables>>>,
    /// The keys that have been used since the last cleaning.
    used_binaries: HashSet<u64>,
    /// By PID, the device and inode of each file that has been searched for an allocator.
    searched_files: HashMap<u32, HashSet<(u64, u64)>>,
}

/// The request for the kernel's figure for each of `processes`.
pub fn ask_for_anonymous_bytes(processes: &[Header], inbox: &Inbox, ticket: &Ticket) -> HelperCall {
    let (pids, image_keys): (Vec<_>, Vec<_>) = processes.iter().map(|it| (it.pid, it.image_key)).unzip();
    let (inbox, ticket) = (inbox.clone(), ticket.clone());
    let on_reply = Box::new(move |reply| {
        let Ok(Reply::AnonymousBytes(bytes)) = reply else { return };
        let found = image_keys.into_iter().zip(bytes).filter_map(|(key, bytes)| Some((key, bytes?)));
        inbox.borrow_mut().push((Finding::AnonymousBytes(found.collect()), Some(ticket)));
    });
    HelperCall { queue: RequestQueue::Proc, request: Request::AnonymousBytes { pids }, process_id: 0, on_reply }
}

impl Processes {
    /// Has the reader answer `question`, if the process's program is Go.
    pub fn read_go(
        &mut self,
        it: &mut Resolution,
        question: GoQuestion,
        inbox: &Inbox,
        ticket: &Ticket,
    ) -> Result<(), Need> {
        let Some((file, bias)) = program_of(it)? else { return Ok(()) };
        let (services, key) = (it.resolver.runtimes().services(&it.table.process), file.binary_key());
        let (request, image_key) = (Request::GoVariables(file.version()), it.sample.header.image_key);
        let read = GoRead {
            question,
            image_key,
            file,
            bias,
            services: services.clone(),
            inbox: inbox.clone(),
            ticket: ticket.clone(),
        };
        self.used_binaries.insert(key);
        if let Some(known) = self.go_variables.borrow().get(&key) {
            read.start(known.clone());
            return Ok(());
        }
        let known = self.go_variables.clone();
        services.ask(RequestQueue::Files, request, move |reply| {
            if let Ok(Reply::GoVariables(variables)) = reply {
                known.borrow_mut().insert(key, variables.clone());
                read.start(variables);
            }
        });
        Ok(())
    }

    /// Has the parser search those of the process's files that are new.
    pub fn find_allocators(&mut self, it: &Resolution, inbox: &Inbox) {
        let (process, services) = (it.table.process.borrow(), it.resolver.runtimes().services(&it.table.process));
        if self.searched_files.len() >= MAX_PROBED_PROCESSES && !self.searched_files.contains_key(&process.pid) {
            return services.hint(&format!(
                "Only the first {MAX_PROBED_PROCESSES} processes got probes on their allocators: choose some with --pid."
            ));
        }
        for mapping in process.space.current() {
            let Backing::File { device, inode, .. } = *mapping.backing else { continue };
            if !self.note_searched(process.pid, (device, inode)) {
                continue;
            }
            let (locator, inbox) = (symbols::locator(&process, mapping), inbox.clone());
            services.ask(RequestQueue::Files, Request::ProbePoints(locator.clone()), move |reply| match reply {
                Ok(Reply::ProbePoints(stamp, points)) if !points.is_empty() => {
                    inbox.borrow_mut().push((Finding::Allocator(Allocator { locator, stamp, points }), None));
                }
                _ => {}
            });
        }
    }

    /// Returns whether the file is new for that process. Its probes stay through an exec.
    pub fn note_searched(&mut self, pid: u32, file: (u64, u64)) -> bool {
        self.searched_files.entry(pid).or_default().insert(file)
    }

    pub fn clean(&mut self) {
        let used = std::mem::take(&mut self.used_binaries);
        self.go_variables.borrow_mut().retain(|key, _| used.contains(key));
    }
}

/// The process's executable, and what to add to an ELF address in it to get the run-time address.
fn program_of(it: &mut Resolution) -> Result<Option<(Rc<File>, u64)>, Need> {
    let shared = it.table.process.clone();
    let process = shared.borrow();
    let Some(mapping) = process.space.current().iter().find(|mapping| process.is_exe(mapping)) else { return Ok(None) };
    match it.symbols.code_of(it.table, mapping, it.sample.header.time) {
        Ok(Code::File(file)) if file.elf.is_some() => Ok(file.bias_of(mapping).map(|bias| (file, bias))),
        Err(question) if it.may_wait => Err(Need::File { mapping_id: mapping.id, question }),
        _ => Ok(None),
    }
}

struct GoRead {
    question: GoQuestion,
    image_key: u64,
    file: Rc<File>,
    bias: u64,
    services: Services,
    inbox: Inbox,
    ticket: Ticket,
}

impl GoRead {
    fn start(self, variables: Option<Variables>) {
        let Some(variables) = variables else { return };
        let Self { question, image_key, file, bias, services, inbox, ticket } = self;
        let (program, metrics) = (go::Program { variables, bias }, services.metrics());
        let deliver = move |finding| inbox.borrow_mut().push((finding, Some(ticket)));
        match question {
            GoQuestion::Heap if program.variables.sampling_bytes.is_none() => metrics.hint_once(GO_IS_UNKNOWN),
            GoQuestion::Heap => {
                services.read_memory::<Option<go::Heap>>(&Inquiry::GoHeap(program.clone()), move |heap| match heap {
                    Ok(Some(heap)) if heap.sampling_bytes == 0 => metrics.hint_once(GO_SAMPLING_IS_OFF),
                    Ok(Some(heap)) => deliver(Finding::GoHeap { image_key, file, program, heap }),
                    _ => {}
                })
            }
            GoQuestion::Goroutines => services.read_memory(&Inquiry::Goroutines(program), move |groups| match groups {
                Ok(Some(groups)) => deliver(Finding::Goroutines { file, groups }),
                _ => metrics.hint_once(GO_IS_UNKNOWN),
            }),
        }
    }
}
