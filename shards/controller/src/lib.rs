//! Names the master of each broker group, through Raft. No message passes through it.
