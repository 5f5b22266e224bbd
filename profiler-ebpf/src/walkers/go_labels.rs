//! Adds the pprof labels of the running goroutine to a sample.

super::interpreter::interpreter_walker!(GoLabels, profiler_common::runtimes::go_labels::GoLabels);
