//! Named points at which a test can kill the process, to exercise real recovery.

/// With `WORLD_CRASH_AT=n`, the `n`th point that is passed sends this process SIGKILL.
#[cfg(feature = "crash-points")]
pub fn point(name: &str) {
    use std::sync::atomic::{AtomicU64, Ordering};

    static PASSED: AtomicU64 = AtomicU64::new(1);
    let this = PASSED.fetch_add(1, Ordering::Relaxed).to_string();
    if std::env::var("WORLD_CRASH_AT").is_ok_and(|wanted| wanted == this) {
        eprintln!("crashing at: {name}");
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}

#[cfg(not(feature = "crash-points"))]
pub fn point(_name: &str) {}

/// A supervisor counts its own points, up to `WORLD_SUPERVISOR_CRASH_AT`.
pub fn pass_on(supervisor: &mut std::process::Command) {
    if cfg!(feature = "crash-points") {
        supervisor.env(
            "WORLD_CRASH_AT",
            std::env::var_os("WORLD_SUPERVISOR_CRASH_AT").unwrap_or_default(),
        );
    }
}
