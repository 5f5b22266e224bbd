//! Adds the frames of Perl to a sample.

super::interpreter::interpreter_walker!(Perl, profiler_common::runtimes::perl::Perl);
