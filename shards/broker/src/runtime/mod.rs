//! Cores, and the way from one to another.

pub(crate) mod executor;
pub(crate) mod mesh;
pub(crate) mod router;
