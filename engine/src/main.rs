//! The `flumen` binary.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub(crate) fn main() -> std::process::ExitCode {
    flumen::cli::main()
}
