//! The evaluator: a stack machine over an arena.
//!
//! A value is sixteen bytes that are copied freely and point into the run's arena, which is freed
//! as a whole. So compiled code can be shared between threads, allocation is counted exactly, and
//! no value is too deep to drop. Comparing and printing keep their own stacks.

mod case;
pub(crate) mod code;
pub(crate) mod compile;
pub(crate) mod heap;
mod json;
pub(crate) mod machine;
pub(crate) mod natives;
mod show;
mod strings;
pub(crate) mod text;

use std::fmt;

use crate::limits::Limits;

/// Why a run stopped without a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Stop {
    StepLimit,
    MemoryLimit,
    DepthLimit,
    DivisionByZero,
    Overflow,
    NoSuchElement,
    Requires,
    Ensures,
    /// A value had a type that checking should have ruled out: a bug in World.
    Internal,
}

impl Stop {
    /// A stable name.
    pub fn code(self) -> &'static str {
        match self {
            Self::StepLimit => "step-limit",
            Self::MemoryLimit => "memory-limit",
            Self::DepthLimit => "depth-limit",
            Self::DivisionByZero => "division-by-zero",
            Self::Overflow => "overflow",
            Self::NoSuchElement => "no-such-element",
            Self::Requires => "requires",
            Self::Ensures => "ensures",
            Self::Internal => "internal",
        }
    }

    pub(crate) fn describe(self, limits: Limits) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::StepLimit => write!(f, "reached the limit of {} steps", limits.steps),
            Self::MemoryLimit => {
                write!(f, "reached the memory limit of {} bytes", limits.memory_bytes)
            }
            Self::DepthLimit => write!(f, "reached the depth limit of {} calls", limits.depth),
            Self::DivisionByZero => f.write_str("division by zero"),
            Self::Overflow => f.write_str("the result does not fit in a 64-bit `int`"),
            Self::NoSuchElement => f.write_str("the list has no such element"),
            Self::Requires => f.write_str("`requires` does not hold"),
            Self::Ensures => f.write_str("`ensures` does not hold"),
            Self::Internal => f.write_str("a value of the wrong type, which is a bug in World"),
        })
    }
}

type Run<T> = Result<T, Stop>;
