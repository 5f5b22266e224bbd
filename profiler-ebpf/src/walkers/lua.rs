//! Adds the frames of Lua to a sample.

super::interpreter::interpreter_walker!(Lua, profiler_common::runtimes::lua::Lua);
