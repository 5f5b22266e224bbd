//! debuginfod
