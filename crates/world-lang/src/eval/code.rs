//! Compiled code.

use std::collections::HashMap;

use super::{heap::Value, natives::Native};
use crate::{
    check::{ConstructorId, types::Layout},
    source::Span,
    syntax::ast::{ExprId, FunctionId, Operator},
};

#[derive(Default)]
pub(crate) struct Code {
    pub ops: Vec<Op>,
    /// For each instruction, where it came from.
    pub places: Vec<Place>,
    pub constants: Vec<Value>,
    /// All string literals, end to end.
    pub text: String,
    /// By function: where it starts when contracts are ignored, and when they are checked.
    pub entries: Vec<[u32; 2]>,
    /// Where the code of each test row starts, by the row's call. It returns `(actual, expected)`.
    pub rows: HashMap<ExprId, u32>,
    pub known: Known,
}

#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub function: FunctionId,
    pub span: Span,
}

/// The types of the standard library that native functions build.
#[derive(Clone, Copy, Default)]
pub(crate) struct Known {
    pub some: ConstructorId,
    pub none: ConstructorId,
    pub ok: ConstructorId,
    pub err: ConstructorId,
    pub null: ConstructorId,
    pub bool: ConstructorId,
    pub number: ConstructorId,
    pub string: ConstructorId,
    pub array: ConstructorId,
    pub object: ConstructorId,
    pub pair: Layout,
}

/// A `slot` counts from the first argument of the running call. Locals stay where they were
/// pushed. An `otherwise` or a `to` is an instruction to jump to.
#[derive(Clone, Copy)]
pub(crate) enum Op {
    Constant(u32),
    Local(u32),
    /// A captured value, in the running closure or the one that is `up` closures further out.
    Captured {
        up: u32,
        index: u32,
    },
    /// That closure itself, which is how `letrec` refers to it.
    Enclosing {
        up: u32,
    },
    /// Keeps this many slots.
    Truncate(u32),
    /// Keeps this many slots, and then the top value.
    Collapse(u32),

    Jump {
        to: u32,
    },
    JumpUnless {
        to: u32,
    },
    /// Short-circuits: jumps and keeps the top value if it is `when`, and otherwise drops it.
    Decide {
        when: bool,
        to: u32,
    },
    /// Goes on if the slot holds this constructor, and pushes its fields.
    Unwrap {
        slot: u32,
        constructor: ConstructorId,
        otherwise: u32,
    },
    /// Goes on if the slot holds a list that is not empty, and pushes its head and tail.
    Uncons {
        slot: u32,
        otherwise: u32,
    },
    IsEmpty {
        slot: u32,
        otherwise: u32,
    },
    /// Adds one to the index of a `forall`.
    Increment(u32),

    Not,
    Negate,
    Binary(Operator),
    Field(u32),
    /// Pops a value and a record, and pushes a copy with that field replaced.
    Replace(u32),
    Tuple(u32),
    Record(Layout, u32),
    Variant(ConstructorId, u32),
    List(u32),
    Interpolate(u32),
    /// Pops this many values to capture.
    Closure {
        entry: u32,
        captures: u32,
    },

    Call {
        function: FunctionId,
        args: u32,
        is_tail: bool,
    },
    /// The function is beneath its arguments.
    CallValue {
        args: u32,
        is_tail: bool,
    },
    /// Enters a function's body from the code that checks its contract.
    CallBody {
        entry: u32,
        args: u32,
        is_tail: bool,
    },
    Native(Native),
    Return,

    /// Pops a condition, and stops the run if it is false.
    Require,
    Ensure,
    /// Skips the `ensures` clauses if they are not to be checked at this call.
    BeginEnsures {
        otherwise: u32,
    },
    EndEnsures,
    /// Stands after the last arm of a match, which checking showed to be exhaustive.
    Unreachable,
}
