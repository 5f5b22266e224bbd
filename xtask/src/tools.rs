//! What the tests need beyond Rust. `cargo xtask test` installs whatever is missing.

/// Which set of tests needs a tool.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Tier {
    Ordinary,
    /// Only `cargo xtask test --full` needs it.
    Full,
}

impl Tier {
    pub fn new(full: bool) -> Self {
        if full { Self::Full } else { Self::Ordinary }
    }
}

pub enum Tool {
    /// Packages of Debian and Ubuntu.
    Apt(&'static [&'static str]),
    /// A command that is often installed without apt. `package` is installed only if the command is not on the PATH.
    Command { name: &'static str, package: &'static str },
    /// A conda-forge environment in `target/tools/NAME`, which a test finds with `conda_environment(NAME)`.
    Conda { name: &'static str, packages: &'static [&'static str] },
    /// On x86-64, the libraries for `gcc -m32`. `gcc-multilib` would remove the cross compilers.
    Gcc32,
    /// A Go toolchain that is new enough for the modules under `tests`.
    Go,
    /// Node.js, and `npm ci` in this folder of the repository.
    Npm(&'static str),
}

use Tier::{Full, Ordinary};
use Tool::{Apt, Command, Conda, Gcc32, Go, Npm};

pub const TOOLS: &[(Tier, Tool)] = &[
    // Building the programs that are profiled.
    (Ordinary, Apt(&["build-essential", "binutils", "lld", "mold"])),
    (Ordinary, Gcc32),
    (Ordinary, Go),
    // Stacks of a distribution's own programs.
    (Ordinary, Apt(&["clang", "sqlite3", "xz-utils"])),
    // The reference unwinder and the programs that it is run on. perf tells whether the machine has a PMU.
    (Ordinary, Apt(&["elfutils", "perl", "python3"])),
    (Ordinary, Command { name: "perf", package: "linux-perf" }),
    // Looking at what is loaded in the kernel.
    (Ordinary, Command { name: "bpftool", package: "bpftool" }),
    // Allocators, and the reference for the heap.
    (Ordinary, Apt(&["libjemalloc-dev", "libmimalloc2.0", "libtcmalloc-minimal4", "musl-tools", "heaptrack"])),
    (Full, Apt(&["libgoogle-perftools-dev"])),
    // Symbolization, and an assembler for arm64.
    (Ordinary, Apt(&["llvm", "libc6-dbg", "dwz", "debuginfod", "iproute2"])),
    (Full, Conda { name: "libstdcxx", packages: &["libstdcxx=16.2.0"] }),
    // Formats and exporters.
    (Ordinary, Apt(&["openssl", "time", "libgoogle-perftools4", "bsdutils"])),
    // The daemon.
    (Ordinary, Command { name: "prometheus", package: "prometheus" }),
    (Ordinary, Command { name: "curl", package: "curl" }),
    (Ordinary, Command { name: "openssl", package: "openssl" }),
    // The live view, and the time zones of typed times.
    (Ordinary, Apt(&["tmux", "tzdata"])),
    // The web page.
    (Ordinary, Npm("profiler-daemon/web")),
    (Ordinary, Command { name: "chromium", package: "chromium" }),
    // The alert rules and the dashboard.
    (Ordinary, Command { name: "promtool", package: "prometheus" }),
    // Runtimes.
    (Ordinary, Apt(&["python3", "python3-dbg", "python3-dev", "python3-gevent", "python3-venv"])),
    (Ordinary, Command { name: "node", package: "nodejs" }),
    (Ordinary, Command { name: "javac", package: "default-jdk-headless" }),
    (Full, Conda { name: "jdk-8", packages: &["openjdk=8"] }),
    (Full, Conda { name: "jdk-9", packages: &["openjdk=9"] }),
    (Full, Conda { name: "jdk-10", packages: &["openjdk=10"] }),
    (Full, Conda { name: "jdk-11", packages: &["openjdk=11"] }),
    (Full, Conda { name: "jdk-17", packages: &["openjdk=17"] }),
    (Full, Conda { name: "jdk-20", packages: &["openjdk=20"] }),
    (Full, Conda { name: "jdk-21", packages: &["openjdk=21"] }),
    (Full, Conda { name: "jdk-22", packages: &["openjdk=22"] }),
    (Full, Conda { name: "jdk-23", packages: &["openjdk=23"] }),
    (Full, Conda { name: "jdk-24", packages: &["openjdk=24"] }),
    (Full, Conda { name: "jdk-25", packages: &["openjdk=25"] }),
    (Full, Conda { name: "python-3.15", packages: &["python=3.15"] }),
    (Full, Conda { name: "python-3.14t", packages: &["python-freethreading=3.14"] }),
    (Full, Conda { name: "python-3.13t", packages: &["python-freethreading=3.13"] }),
    (Ordinary, Conda { name: "python-3.14", packages: &["python=3.14"] }),
    (Full, Conda { name: "python-3.13", packages: &["python=3.13"] }),
    (Full, Conda { name: "python-3.12", packages: &["python=3.12"] }),
    (Full, Conda { name: "python-3.11", packages: &["python=3.11"] }),
    (Ordinary, Conda { name: "python-3.10", packages: &["python=3.10"] }),
    (Ordinary, Conda { name: "python-3.9", packages: &["python=3.9"] }),
    (Full, Conda { name: "nodejs-18", packages: &["nodejs=18"] }),
    (Full, Conda { name: "nodejs-20", packages: &["nodejs=20"] }),
    (Full, Conda { name: "nodejs-22", packages: &["nodejs=22"] }),
    (Full, Conda { name: "nodejs-24", packages: &["nodejs=24"] }),
    (Full, Conda { name: "nodejs-25", packages: &["nodejs=25"] }),
    (Full, Conda { name: "nodejs-26", packages: &["nodejs=26"] }),
    (Full, Conda { name: "py-spy", packages: &["py-spy"] }),
    (Ordinary, Conda { name: "dotnet", packages: &["dotnet-sdk=10"] }),
    (Full, Conda { name: "dotnet-9", packages: &["dotnet-sdk=9"] }),
    (Full, Conda { name: "dotnet-8", packages: &["dotnet-sdk=8"] }),
    (Ordinary, Apt(&["ruby", "perl", "erlang-base", "erlang-dev", "lua5.3", "lua5.4"])),
    // In Debian 12, nginx needs this fork of LuaJIT, which conflicts with the original.
    (Ordinary, Command { name: "luajit", package: "luajit2" }),
    (Ordinary, Apt(&["php-cli", "php-fpm", "libfcgi-bin", "libapache2-mod-php", "nginx", "libnginx-mod-http-lua"])),
    (Full, Apt(&["dokuwiki", "elixir", "perl-doc", "wrk"])),
    (Full, Conda { name: "ruby-3.1", packages: &["ruby=3.1"] }),
    (Full, Conda { name: "ruby-3.2", packages: &["ruby=3.2"] }),
    (Full, Conda { name: "ruby-3.3", packages: &["ruby=3.3"] }),
    (Full, Conda { name: "ruby-3.4", packages: &["ruby=3.4"] }),
    (Full, Conda { name: "ruby-4.0", packages: &["ruby=4.0"] }),
    (Full, Conda { name: "rbspy", packages: &["rbspy"] }),
    (Full, Conda { name: "php-8.0", packages: &["php=8.0"] }),
    (Full, Conda { name: "php-8.1", packages: &["php=8.1"] }),
    (Full, Conda { name: "php-8.5", packages: &["php=8.5"] }),
    (Full, Conda { name: "perl-5.32", packages: &["perl=5.32"] }),
    (Full, Conda { name: "perl-5.44", packages: &["perl=5.44"] }),
    (Full, Conda { name: "erlang-25", packages: &["erlang=25"] }),
    (Full, Conda { name: "erlang-26", packages: &["erlang=26"] }),
    (Full, Conda { name: "erlang-27", packages: &["erlang=27"] }),
    (Full, Conda { name: "erlang-28", packages: &["erlang=28"] }),
    (Full, Conda { name: "erlang-29", packages: &["erlang=29"] }),
    (Full, Conda { name: "lua-5.4", packages: &["lua=5.4"] }),
    (Full, Conda { name: "luajit", packages: &["luajit=2.1"] }),
    (Full, Conda { name: "luajit-openresty", packages: &["luajit-openresty"] }),
];
