//! Adds OpenTelemetry's record of the thread's current span to a sample.

super::interpreter::interpreter_walker!(ThreadContext, profiler_common::runtimes::thread_context::ThreadContext);
