//! The opener: the only process that opens untrusted files. It keeps our privileges, and so parses none of them.

use std::{
    ffi::CString,
    fs::{self, File},
    io, iter,
    os::unix::{fs::FileExt, net::UnixStream},
    path::Path,
    sync::{
        Arc, Mutex,
        mpsc::{self, TrySendError},
    },
};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::{
    jit_files, mapped_file,
    opener_link::{OpenedFile, send_file},
    proc, program_name,
    protocol::{Failure, OpenRequest, OpenerTask, Reply, Request},
    wire,
};
use crate::binary::{self, Files, LocalFiles, Root, dotnet::pdb};

/// The name of a thread that is not working on a request.
pub const IDLE_THREAD: &str = "idle";

/// Paths are resolved inside a process's root by `openat2`, for which there is no safe substitute. A seccomp filter
/// cannot read that call's flags, so filters that restrict `open` refuse it outright.
pub fn openat2_warning() -> Option<String> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let error = rustix::fs::openat2(CWD, "/", flags, Mode::empty(), ResolveFlags::empty()).err()?;
    Some(format!(
        "openat2 is refused ({error}), so JIT code, stripped programs, containers and processes that have exited will \
         lack names: allow it in the seccomp filter, and under systemd remove RestrictSUIDSGID"
    ))
}

/// Gives each task that the daemon sends a thread, until the daemon closes `control`.
pub fn serve_tasks(control: &UnixStream) -> io::Result<()> {
    // A JIT's names take many short tasks, and starting a thread costs more than one of them. So one thread stays.
    let (to_spare, for_spare) = mpsc::sync_channel(0);
    let for_spare = Arc::new(Mutex::new(for_spare));
    while let Ok((task, mut links)) = wire::receive(control) {
        let Some(link) = links.pop().map(UnixStream::from) else { continue };
        let Err(TrySendError::Full(first)) = to_spare.try_send((task, link)) else { continue };
        let for_spare = for_spare.clone();
        std::thread::Builder::new().name(IDLE_THREAD.into()).spawn(move || {
            let later = iter::from_fn(|| for_spare.try_lock().ok()?.recv().ok());
            // A task fails when its peer has gone, which the daemon sees by itself.
            iter::once(first).chain(later).for_each(|(task, link)| drop(serve_task(task, &link)));
        })?;
    }
    Ok(())
}

fn serve_task(task: OpenerTask, link: &UnixStream) -> io::Result<()> {
    match task {
        OpenerTask::ServeParser { name } => serve_parser(link, &name),
        OpenerTask::OpenMemory { name, pid } => send_file(link, working_for(&name, || open_memory(pid))),
    }
}

/// Runs `work` under the name of the worker that waits for it. That tells the daemon which helper a stall is in.
fn working_for<T>(worker: &str, work: impl FnOnce() -> T) -> T {
    set_thread_name(worker);
    let result = work();
    set_thread_name(IDLE_THREAD);
    result
}

fn set_thread_name(name: &str) {
    let _ = rustix::thread::set_name(&CString::new(name).unwrap_or_default());
}

fn serve_parser(link: &UnixStream, worker: &str) -> io::Result<()> {
    loop {
        let request = wire::receive(link)?.0;
        working_for(worker, || send_file(link, open(request)))?;
    }
}

fn open(request: OpenRequest) -> OpenedFile {
    match request {
        OpenRequest::Mapped(locator) => mapped_file::open(&locator).and_then(only_elf),
        OpenRequest::Jit(process, source) => jit_files::open(&process, source),
        OpenRequest::Path { pids, root, path } => {
            open_path(&pids, root, Path::new(&path)).and_then(|file| only_elf((file, false)))
        }
        OpenRequest::Pdb { pids, path } => open_path(&pids, Root::Target, Path::new(&path)).and_then(only_pdb),
    }
}

fn open_memory(pid: u32) -> OpenedFile {
    // A main thread that has exited has no memory, and no `exe`.
    let folder = proc::folders(pid).find(|folder| fs::read_link(folder.join("exe")).is_ok());
    Ok((File::open(folder.unwrap_or(format!("/proc/{pid}").into()).join("mem"))?, true))
}

pub fn serve_daemon(socket: &UnixStream) -> io::Result<()> {
    loop {
        let reply = match wire::receive(socket)?.0 {
            Request::Snapshot { pid, wanted } => proc::snapshot(pid, &wanted).map(Reply::Snapshot),
            Request::AnonymousBytes { pids } => {
                Ok(Reply::AnonymousBytes(pids.into_iter().map(proc::anonymous_bytes).collect()))
            }
            Request::ProgramName { pid } => program_name::read(pid).map(Reply::ProgramName),
            Request::ProcessContext { pid } => proc::process_context(pid).map(Reply::ProcessContext),
            Request::HoldJitFiles(process) => jit_files::hold(&process).map(|()| Reply::Done),
            Request::ReleaseJitFiles { process_id } => {
                jit_files::release(process_id);
                Ok(Reply::Done)
            }
            _ => Err(Failure::Denied),
        };
        wire::send(socket, &reply, &[])?;
    }
}

/// A binary chooses the paths of its debug files, and may have taken the parser over. So the parser gets only ELF
/// files, and no core files: those hold a process's memory, and /proc/kcore all of the machine's.
fn only_elf((file, is_live): (File, bool)) -> Result<(File, bool), Failure> {
    const ET_CORE: [[u8; 2]; 2] = [[4, 0], [0, 4]];
    let is_wanted = |header: [u8; 18]| header.starts_with(b"\x7fELF") && !ET_CORE.contains(&[header[16], header[17]]);
    if !header_of(&file)?.is_some_and(is_wanted) {
        return Err(binary::Error::NotElf.into());
    }
    Ok((file, is_live))
}

fn only_pdb(file: File) -> OpenedFile {
    if header_of(&file)?.as_ref().is_some_and(pdb::is_portable) { Ok((file, false)) } else { Err(Failure::Denied) }
}

fn header_of<const BYTES: usize>(file: &File) -> io::Result<Option<[u8; BYTES]>> {
    let mut header = [0; BYTES];
    // Most files in /proc claim to be empty, and reading some of them has effects.
    let is_read = file.metadata()?.len() >= BYTES as u64 && file.read_exact_at(&mut header, 0).is_ok();
    Ok(is_read.then_some(header))
}

fn open_path(pids: &[u32], root: Root, path: &Path) -> Result<File, Failure> {
    let mut target_roots = pids.iter().flat_map(|pid| proc::folders(*pid)).map(|folder| folder.join("root"));
    let folder = if root == Root::Target { target_roots.find(|root| fs::read_link(root).is_ok()) } else { None };
    LocalFiles::new(Some(folder.unwrap_or("/".into()))).open(Root::Target, path).ok_or(Failure::Gone)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parser_gets_a_program_but_not_a_core_file() {
        let mut bytes = fs::read("/bin/true").unwrap();
        let is_handed_over = |bytes: &[u8]| {
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(bytes, 0).unwrap();
            only_elf((file, false)).is_ok()
        };
        assert!(is_handed_over(&bytes));
        bytes[16] = 4;
        assert!(!is_handed_over(&bytes));
    }

    #[test]
    fn a_request_for_a_pdb_gets_no_other_file() {
        let opened = open(OpenRequest::Pdb { pids: vec![std::process::id()], path: "/bin/true".into() });
        assert_eq!(opened.err(), Some(Failure::Denied));
    }
}
