//! Adds the frames of Python to a sample.

super::interpreter::interpreter_walker!(Python, profiler_common::runtimes::python::Python);
