//! Calls of `bpf` that need only a program's descriptor. Through aya they would wait while a walker is verified.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

const PROG_TEST_RUN: u32 = 10;
const LINK_CREATE: u32 = 28;
const ITER_CREATE: u32 = 33;
const ATTACH_TRACE_ITER: u32 = 28;

/// The start of `union bpf_attr`, in 32-bit words.
type Attributes = [u32; 16];

#[allow(unsafe_code)]
fn call(command: u32, attributes: &mut Attributes) -> io::Result<i32> {
    // SAFETY: `attributes` has the stated size, and each caller keeps alive what it points to.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of::<Attributes>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

#[allow(unsafe_code)]
fn create(command: u32, mut attributes: Attributes) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, and nothing else owns it.
    call(command, &mut attributes).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn starting_with(fd: BorrowedFd) -> Attributes {
    let mut attributes = Attributes::default();
    attributes[0] = fd.as_raw_fd() as u32;
    attributes
}

/// Runs a raw tracepoint's program once, on this thread, and returns its result.
pub fn run(program: BorrowedFd, arguments: [u64; 3]) -> io::Result<u32> {
    const RESULT: usize = 1;
    const CONTEXT_BYTES: usize = 10;
    const CONTEXT: usize = 12;
    let mut attributes = starting_with(program);
    attributes[CONTEXT_BYTES] = size_of_val(&arguments) as u32;
    let address: [u32; 2] = bytemuck::cast(arguments.as_ptr().expose_provenance() as u64);
    attributes[CONTEXT..CONTEXT + 2].copy_from_slice(&address);
    call(PROG_TEST_RUN, &mut attributes).map(|_| attributes[RESULT])
}

pub fn link_iterator(program: BorrowedFd) -> io::Result<OwnedFd> {
    let mut attributes = starting_with(program);
    attributes[2] = ATTACH_TRACE_ITER;
    create(LINK_CREATE, attributes)
}

/// Reading the file runs the iterator's program for each task.
pub fn iterate(link: BorrowedFd) -> io::Result<File> {
    create(ITER_CREATE, starting_with(link)).map(File::from)
}
