//! Adds the frames of LuaJIT to a sample.

super::interpreter::interpreter_walker!(LuaJit, profiler_common::runtimes::luajit::LuaJit);
