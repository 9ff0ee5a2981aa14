//! Every bound on what a source or a run may ask of the host.

/// Bytes of source in a program, all its modules together.
pub const SOURCE_BYTES_MAX: usize = 8 << 20;
pub(crate) const MODULES_MAX: usize = 1_000;
/// Levels of expressions, patterns or types inside each other.
pub(crate) const NESTING_MAX: usize = 2_000;
/// Of a name, or of a module's path.
pub(crate) const NAME_BYTES_MAX: usize = 255;
pub(crate) const EFFECTS_MAX: usize = 64;
/// Errors in one report, and likewise warnings and failed rows.
pub(crate) const DIAGNOSTICS_MAX: usize = 200;

/// Work that inference may do, and likewise the search for missing cases. Both are exponential at
/// worst, and far below one unit to a byte in programs that people write.
pub(crate) fn checking_fuel(source_bytes: usize) -> usize {
    2_000_000 + source_bytes
}

/// What one run may use. All three are counted, so a replay stops at the very same point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// One for each instruction, and more for a built-in in proportion to its work.
    pub steps: u64,
    /// All that the run allocates. Nothing is freed before it ends.
    pub memory_bytes: u32,
    /// Calls that wait for a result. A tail call does not wait.
    pub depth: u32,
}

impl Limits {
    pub const DEFAULT: Self = Self { steps: 500_000_000, memory_bytes: 1 << 30, depth: 100_000 };
}

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// Wraps each step of a recursion over source, so that [`NESTING_MAX`] levels fit whatever stack
/// the calling thread has. Run-time values are never walked by recursion.
pub(crate) fn with_stack<R>(step: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(96 << 10, 2 << 20, step)
}
