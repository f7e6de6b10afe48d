//! The `rmq-shard` binary.

/// It keeps each core's allocations to that core, and is quick to free another's. It is built without huge pages,
/// which in a virtual machine take milliseconds to fault in, and so turns them off for the whole process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    rmq_shard::main()
}
