//! Text to tree. The parser is hand-written recursive descent, and goes on after a mistake.

pub(crate) mod ast;
mod declarations;
mod expressions;
mod lexer;
mod literals;
mod parser;
mod patterns;

pub(crate) use parser::{parse, too_deep};
