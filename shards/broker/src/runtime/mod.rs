//! Cores, and the way from one to another.

pub(crate) mod executor;
#[expect(clippy::disallowed_methods, reason = "it runs only on real cores; the simulation has its own")]
pub(crate) mod mesh;
pub(crate) mod router;
