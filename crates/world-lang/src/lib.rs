//! The language of transitions: the pure core of AILANG, typed, metered and provable.
//!
//! ```
//! use world_lang::{Limits, Source, Transition};
//!
//! let text = r#"module hello  export func main(name: string) -> string = "hello, ${name}""#;
//! let transition = Transition::compile(Source::new("hello.ail", text))?;
//! assert_eq!(transition.call("World", Limits::DEFAULT)?, "hello, World");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Source passes through `load` and `syntax` to a tree, and through `check` to facts about it.
//! `eval` compiles those for a stack machine, and `prove` turns them into SMT-LIB. Nothing here
//! does I/O or reads a clock: imported modules and the solver are passed in.
#![forbid(unsafe_code)]
#![warn(clippy::iter_over_hash_type, clippy::print_stderr, clippy::print_stdout)]

mod check;
pub mod docs;
mod eval;
mod limits;
mod load;
mod program;
pub mod prove;
mod rows;
mod source;
mod syntax;
mod transition;

pub use eval::Stop;
pub use limits::{Limits, SOURCE_BYTES_MAX};
pub use load::{Loader, Request};
pub use program::{Failure, Main, Options, Outcome, Program};
pub use rows::{Row, RowError};
pub use source::{Problem, Report, Source};
pub use transition::Transition;

/// Names the evaluator's behaviour, so that a log can say what a replay needs. Any change to a
/// result, to `show`, to JSON text, to Unicode's tables or to what a run costs starts a new epoch.
pub const SEMANTICS_EPOCH: u32 = 1;
