//! Adds the frames of the BEAM to a sample.

super::interpreter::interpreter_walker!(Beam, profiler_common::runtimes::beam::Beam);
