//! Ships one log to its followers.
