//! Tells a program's own functions from those of its libraries, its runtime and the kernel.
//!
//! Only names and paths are used, so this works on any profiler's files. A wrong guess moves a cost to another function
//! of the same stack, and changes no total.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::Serialize;

use super::{FrameKind, base_name};

/// Of the functions in a stack, the innermost with the greatest role is the one that a programmer would look at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Role {
    /// Interpreted or compiled at run time. The native code in the same stack only runs it.
    #[serde(rename = "managed", skip_serializing_if = "std::ops::Not::not")]
    pub is_managed: bool,
    #[serde(skip_serializing_if = "Origin::is_program")]
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// No function: a marker, or an address in no file.
    None,
    Scheduler,
    Kernel,
    /// A language's standard library, or a JIT's stubs.
    Runtime,
    /// An installed package. An entry point such as `main` counts too, since it is in every stack and says little.
    Library,
    Program,
}

impl Origin {
    fn is_program(&self) -> bool {
        *self == Self::Program
    }
}

static SCHEDULER: Pattern =
    Pattern::new(|| compile(r"^_*(io_|preempt_)?schedule | cond_resched | ^finish_task_switch"));

static RUNTIME_BINARY: Pattern = Pattern::new(|| {
    compile(
        r"^(lib(c|m|dl|rt|pthread|gcc_s|gomp|stdc\+\+|c\+\+|c\+\+abi)[.-](so|\d)
          | ld-(linux|musl) | libstd- | \[vdso\])",
    )
});

/// The C library is listed by name too, for static programs and for folded stacks, which name no binaries.
static NATIVE_RUNTIME: Pattern = Pattern::new(|| {
    compile(
        r"^(__ | _(start|dl_|IO_|int_) | (pthread|futex|lll|sem|mtx|cnd|thrd|sysmalloc|msort|qsort)(_|$)
          | operator\ (new|delete) | <?(std|core|alloc|parking_lot|parking_lot_core|tokio|mio|crossbeam_\w+)::
          | (time|os|io|net|bufio|fmt|sort|strings|strconv|reflect|encoding)(/|\.[A-Z(])
          | (runtime|sync|syscall|internal)[./]
          | (start_thread|clone3?|syscall|v?fork|(clock_)?nanosleep|u?sleep|pause|sched_yield|sig\w*wait\w*|sigsuspend
             | p?(read|write)(64|v)? | f(read|write|gets|flush|sync|datasync|lock) | open(at)?(64)? | close | ioctl
             | fcntl(64)? | p?(poll|select) | epoll_p?wait2? | accept4? | connect | (recv|send)(from|to|m?msg)?
             | wait(pid|id|3|4)?
             | (m|c|re)alloc | c?free | mem(cpy|move|set|cmp) | str(len|cmp|to[dfl])
             | v?(f|s|sn)?(printf|scanf) | ato[fil])$)",
    )
});

static MANAGED_RUNTIME: Pattern = Pattern::new(|| {
    compile(
        r"^(java|javax|jdk|sun|com\.sun|kotlin|scala|System|Microsoft|Interop)[.+]
          | ^(erlang|erts_\w+|lists|timer|gen|gen_server|proc_lib):",
    )
});

/// Code that a JIT generates for its own use.
static STUB: Pattern = Pattern::new(|| {
    compile(r"^[^.]*((?i)stub|blob|adapter|arraycopy|_impl)[^.]*$ | ^(Interpreter | _\w+_Java | resolve_\w+_call)$")
});

static RUNTIME_FILE: Pattern = Pattern::new(|| {
    compile(r"^(<frozen\ | <internal: | node: | /usr/include/ | /rustc/) | /lib(64)?/(python\d|ruby/) | ^/usr/\S*/perl")
});

/// Interpreters and virtual machines, with the extension modules of their standard libraries.
static ENGINE_BINARY: Pattern = Pattern::new(|| {
    compile(
        r"(^|/)(lib)?(python|pypy|ruby|perl|php|php-fpm|php-cgi|lua|luajit|node|nodejs|java|jvm|jli|nio|dotnet|coreclr
                     | clrjit|hostfxr|hostpolicy|beam\.smp)([-\d.]+[dt]?)?(\.so[\d.]*)?($|\+0x)
          | /lib-dynload/ | /Microsoft\.NETCore\.App/",
    )
});

/// The parts of a runtime that are written in its own language.
static ENGINE_FILE: Pattern = Pattern::new(|| compile(r"^(<frozen\ importlib | <internal: | node:internal/)"));

static LIBRARY_FILE: Pattern =
    Pattern::new(|| compile(r"(^|/)(site-packages|dist-packages|node_modules|gems|vendor|\.cargo/registry|pkg/mod)/"));

static LIBRARY_BINARY: Pattern = Pattern::new(|| compile(r"^(/usr(/local)?)?/lib(64)?/.*\.so"));
static ENTRY_POINT: Pattern = Pattern::new(|| compile(r"(^|\.|::)[mM]ain$ | ^(<module>|<main>|\{main\})$"));

/// How folded stacks write an interpreter's function.
static SCRIPT_FUNCTION: Pattern = Pattern::new(|| compile(r"\ \((<.*> | .*\.(py|rb|php|p[lm]|lua|m?js))(:\d+)?\)$"));

type Pattern = LazyLock<Option<Regex>>;

fn compile(source: &str) -> Option<Regex> {
    RegexBuilder::new(source).ignore_whitespace(true).unicode(false).build().ok()
}

fn finds(pattern: &Pattern, text: &str) -> bool {
    pattern.as_ref().is_some_and(|pattern| pattern.is_match(text.as_bytes()))
}

impl Role {
    /// `function` is the frame's text if it has no name. `file` and `binary` are empty if unknown.
    pub fn of(kind: FrameKind, function: &str, file: &str, binary: &str) -> Self {
        let native = |origin| Self { is_managed: false, origin };
        let is_marker = function.starts_with('[') && function.ends_with(']');
        match kind {
            FrameKind::Kernel if finds(&SCHEDULER, function) => native(Origin::Scheduler),
            FrameKind::Kernel => native(Origin::Kernel),
            _ if is_marker || kind == FrameKind::Marker => native(Origin::None),
            FrameKind::Jit if file.is_empty() && finds(&STUB, function) => native(Origin::Runtime),
            // A function that is built into the interpreter has no file.
            FrameKind::Interpreted if file.is_empty() => Self { is_managed: true, origin: Origin::Runtime },
            FrameKind::Interpreted | FrameKind::Jit => Self::of_managed(function, file),
            _ => match split_script_function(function).filter(|_| binary.is_empty()) {
                Some((function, file)) => Self::of_managed(function, file),
                None => native(native_origin(function, file, binary)),
            },
        }
    }

    /// Whether the function, given as to [`Self::of`], is part of what runs a program: the kernel, the C library, or
    /// the code of a runtime other than its standard library.
    pub fn is_internal(self, kind: FrameKind, function: &str, file: &str, binary: &str) -> bool {
        if self.is_managed {
            let file = split_script_function(function).map_or(file, |(_, file)| file);
            return kind == FrameKind::Interpreted && file.is_empty() || finds(&ENGINE_FILE, file);
        }
        match self.origin {
            Origin::None => false,
            Origin::Scheduler | Origin::Kernel | Origin::Runtime => true,
            Origin::Library | Origin::Program => {
                finds(&ENGINE_BINARY, if function.contains("+0x") { function } else { binary })
            }
        }
    }

    fn of_managed(function: &str, file: &str) -> Self {
        let is_runtime = finds(&MANAGED_RUNTIME, function);
        Self { is_managed: true, origin: if is_runtime { Origin::Runtime } else { origin_by_source(function, file) } }
    }
}

/// The function and the file of an interpreter's function that was read from folded stacks.
pub fn split_script_function(text: &str) -> Option<(&str, &str)> {
    text.strip_suffix(')')?.rsplit_once(" (").filter(|_| finds(&SCRIPT_FUNCTION, text))
}

fn native_origin(function: &str, file: &str, binary: &str) -> Origin {
    let binary_name = if function.contains("+0x") { function } else { base_name(binary) };
    // The linker puts its stubs into the program, but nobody wrote them.
    if function.ends_with("@plt") || finds(&RUNTIME_BINARY, binary_name) || finds(&NATIVE_RUNTIME, function) {
        return Origin::Runtime;
    }
    origin_by_source(function, file).min(if finds(&LIBRARY_BINARY, binary) { Origin::Library } else { Origin::Program })
}

fn origin_by_source(function: &str, file: &str) -> Origin {
    // Packages are installed below the standard library.
    match (finds(&LIBRARY_FILE, file), finds(&RUNTIME_FILE, file)) {
        (false, true) => Origin::Runtime,
        (false, false) if !finds(&ENTRY_POINT, function) => Origin::Program,
        _ => Origin::Library,
    }
}

#[cfg(test)]
mod tests {
    use FrameKind::{Interpreted, Jit, Native};

    use super::{Origin::*, *};

    #[test]
    fn functions_are_told_apart_by_name_file_and_binary() {
        for (kind, function, file, binary, is_managed, origin) in [
            (Native, "checkout", "shop.c", "/srv/shop", false, Program),
            (Native, "io.part.0", "", "/srv/shop", false, Program),
            (Native, "shop+0x1a20", "", "", false, Program),
            (Native, "main", "", "/srv/shop", false, Library),
            (Native, "PQexec", "", "/usr/lib/x86_64-linux-gnu/libpq.so.5", false, Library),
            (Native, "getaddrinfo", "", "/usr/lib/x86_64-linux-gnu/libc.so.6", false, Runtime),
            (Native, "libc.so.6+0x85f00", "", "", false, Runtime),
            (Native, "pthread_mutex_lock", "", "", false, Runtime),
            (Native, "clock_gettime@plt", "", "/srv/shop", false, Runtime),
            (Native, "lock", "/usr/include/c++/12/bits/std_mutex.h", "/srv/shop", false, Runtime),
            (Native, "<std::sync::Mutex<u8>>::lock", "", "/srv/shop", false, Runtime),
            (Native, "os.(*File).Read", "", "/srv/shop", false, Runtime),
            (Native, "[sleeping]", "", "", false, None),
            (FrameKind::Kernel, "__schedule", "", "[kernel]", false, Scheduler),
            (FrameKind::Kernel, "worker_thread", "", "[kernel]", false, Kernel),
            (Interpreted, "Cart.total", "shop/cart.py", "", true, Program),
            (Interpreted, "<module>", "/usr/bin/gunicorn", "", true, Library),
            (Interpreted, "get", "/v/lib/python3.12/site-packages/requests/api.py", "", true, Library),
            (Interpreted, "Condition.wait", "/usr/lib/python3.11/threading.py", "", true, Runtime),
            (Native, "Condition.wait (/usr/lib/python3.11/threading.py)", "", "", true, Runtime),
            (Native, "Cart.total (shop/cart.py:41)", "", "", true, Program),
            (Jit, "shop.Cart.total", "Cart.java", "", true, Program),
            (Jit, "StubRoutines (1)", "", "", false, Runtime),
            (Jit, "_complete_monitor_locking_Java", "", "", false, Runtime),
            (Jit, "shop.Adapter.run", "", "", true, Program),
            (Jit, "java.lang.Object.wait", "Object.java", "", true, Runtime),
        ] {
            assert_eq!(Role::of(kind, function, file, binary), Role { is_managed, origin }, "{function}");
        }
    }
}
