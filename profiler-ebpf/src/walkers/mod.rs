//! Each runtime's part of the walk. `dispatch` makes programs or functions of them.

pub mod inherited;
mod interpreter;
mod jit;
mod steering;

pub mod beam;
pub mod dotnet;
pub mod go_labels;
pub mod hotspot;
pub mod lua;
pub mod luajit;
pub mod native;
pub mod perf_map;
pub mod perl;
pub mod php;
pub mod python;
pub mod ruby;
pub mod thread_context;
pub mod v8;

/// The walkers that serve a process of any runtime, as the bits of a `WalkerSet`.
#[cfg(feature = "legacy")]
pub const GENERAL: u16 = 1 << profiler_common::walker::Walker::NATIVE.id | GENERAL_JIT;
/// The one of them that steps over generated code.
#[cfg(feature = "legacy")]
pub const GENERAL_JIT: u16 = 1 << profiler_common::runtimes::perf_map::WALKER.id;

/// Applies a macro to each walker's module and type. A module has the `name` of its
/// [`Walker`](profiler_common::walker::Walker).
macro_rules! for_each_walker {
    ($apply:ident) => {
        $apply!(native, Native);
        $apply!(perf_map, PerfMap);
        $apply!(python, Python);
        $apply!(dotnet, DotNet);
        $apply!(hotspot, HotSpot);
        $apply!(v8, V8);
        $apply!(ruby, Ruby);
        $apply!(php, Php);
        $apply!(perl, Perl);
        $apply!(beam, Beam);
        $apply!(lua, Lua);
        $apply!(luajit, LuaJit);
        $apply!(go_labels, GoLabels);
        $apply!(thread_context, ThreadContext);
    };
}
pub(crate) use for_each_walker;
