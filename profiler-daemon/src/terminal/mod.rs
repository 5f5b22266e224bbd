//! The live view of `profilerd top`: services, then a service's functions, then a function's callers.

mod session;

mod draw;
mod plain;
mod screen;

mod rows;

pub use self::{
    plain::write_table,
    session::{Feed, run},
};
