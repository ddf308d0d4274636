//! `offcopy-mpi`: offcopy's `cp`, `rm` and `sync` across many hosts.
//!
//! All that this program adds to the commands is MPI as their transport.

mod world;

use std::process::ExitCode;

use mpi::Threading;
use offcopy_team::Transport;
use world::World;

/// Runs before Rust's runtime, which would put a writable /dev/null in place of a closed stdout.
// SAFETY: the C library calls each entry of this section once. The function takes no arguments and
// makes only system calls, so it needs nothing that the runtime sets up.
#[allow(unsafe_code)]
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = offcopy_cli::keep_stdout_closed;

fn main() -> ExitCode {
    // A rank that has lost a thread would keep the others waiting. One that dies ends the job.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let (universe, threading) =
        mpi::initialize_with_threading(Threading::Funneled).expect("MPI starts only here");
    let mut world = World::new(universe.world());
    if threading < Threading::Funneled {
        world.abort("offcopy-mpi: this MPI library does not allow threads");
    }
    if world.size() == 1 && is_one_of_several() {
        world.abort(
            "offcopy-mpi: several tasks were started, but MPI has not connected them, so each \
             would do the whole job; try srun --mpi=pmix, or this MPI library's own mpirun",
        );
    }
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    match offcopy_cli::ranks::main(&mut world, &words) {
        Ok(status) => {
            world.close();
            status.into()
        }
        Err(message) => world.abort(&message),
    }
}

/// Whether the innermost launcher says that it has started further tasks.
fn is_one_of_several() -> bool {
    let sizes = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
    let size = sizes.iter().find_map(|name| std::env::var(name).ok()?.parse::<u64>().ok());
    size.is_some_and(|size| size > 1)
}
