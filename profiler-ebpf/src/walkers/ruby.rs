//! Adds the frames of Ruby to a sample.

super::interpreter::interpreter_walker!(Ruby, profiler_common::runtimes::ruby::Ruby);
