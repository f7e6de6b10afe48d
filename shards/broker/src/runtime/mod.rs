//! Cores, and the way from one to another.

pub(crate) mod executor;
#[expect(clippy::disallowed_methods, reason = "its test runs on real cores")]
pub(crate) mod mesh;
pub(crate) mod router;
