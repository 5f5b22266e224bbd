//! Calls of `bpf` that aya lacks, or that through aya would wait while a walker is verified.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

const PROG_LOAD: u32 = 5;
const PROG_TEST_RUN: u32 = 10;
const LINK_CREATE: u32 = 28;
const ITER_CREATE: u32 = 33;
const ATTACH_TRACE_ITER: u32 = 28;
const PROG_TYPE_SYSCALL: u32 = 31;
const SLEEPABLE: u32 = 1 << 4;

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

fn set_pointer<T>(attributes: &mut Attributes, index: usize, pointer: *const T) {
    let address: [u32; 2] = bytemuck::cast(pointer.expose_provenance() as u64);
    attributes[index..index + 2].copy_from_slice(&address);
}

/// Runs a raw tracepoint's program once, on this thread, and returns its result.
pub fn run(program: BorrowedFd, mut arguments: [u64; 3]) -> io::Result<u32> {
    run_with_context(program, bytemuck::bytes_of_mut(&mut arguments))
}

/// The same for any context. A program of the type `syscall` may change it.
pub fn run_with_context(program: BorrowedFd, context: &mut [u8]) -> io::Result<u32> {
    const RESULT: usize = 1;
    const CONTEXT_BYTES: usize = 10;
    const CONTEXT: usize = 12;
    let mut attributes = starting_with(program);
    attributes[CONTEXT_BYTES] = context.len() as u32;
    set_pointer(&mut attributes, CONTEXT, context.as_mut_ptr());
    call(PROG_TEST_RUN, &mut attributes).map(|_| attributes[RESULT])
}

pub fn load_syscall_program(code: &[Instruction]) -> io::Result<OwnedFd> {
    const CODE: usize = 2;
    const LICENSE: usize = 4;
    const FLAGS: usize = 11;
    let mut attributes = Attributes::default();
    (attributes[0], attributes[1], attributes[FLAGS]) = (PROG_TYPE_SYSCALL, code.len() as u32, SLEEPABLE);
    set_pointer(&mut attributes, CODE, code.as_ptr());
    set_pointer(&mut attributes, LICENSE, c"Dual MIT/GPL".as_ptr());
    create(PROG_LOAD, attributes)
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

/// A `struct bpf_insn`. Each of these works on 64 bits.
#[repr(C)]
pub struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    constant: i32,
}

impl Instruction {
    pub const EXIT: Self = Self::new(0x95, 0, 0, 0, 0);

    const fn new(code: u8, to: u8, from: u8, offset: i16, constant: i32) -> Self {
        Self { code, registers: to | from << 4, offset, constant }
    }

    pub fn set(to: u8, constant: i32) -> Self {
        Self::new(0xb7, to, 0, 0, constant)
    }

    pub fn add(to: u8, constant: i16) -> Self {
        Self::new(0x07, to, 0, 0, constant.into())
    }

    pub fn copy(to: u8, from: u8) -> Self {
        Self::new(0xbf, to, from, 0, 0)
    }

    pub fn load(to: u8, base: u8, offset: i16) -> Self {
        Self::new(0x79, to, base, offset, 0)
    }

    pub fn store(base: u8, offset: i16, from: u8) -> Self {
        Self::new(0x7b, base, from, offset, 0)
    }

    pub fn call(helper: i32) -> Self {
        Self::new(0x85, 0, 0, 0, helper)
    }
}
