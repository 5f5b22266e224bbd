//! Adds the frames of PHP to a sample.

super::interpreter::interpreter_walker!(Php, profiler_common::runtimes::php::Php);
