//! A Remoting connection on the control thread.

pub use rmq_controller::Link;
