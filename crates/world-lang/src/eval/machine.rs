//! Runs instructions. Calls live on the machine's own stacks, never on the host's.

use std::cmp::Ordering;

use super::{
    Run, Stop,
    code::{Op, Place},
    heap::{Cells, Heap, List, VALUE_BYTES, Value},
    strings::Cursor,
};
use crate::{
    Program,
    limits::Limits,
    syntax::ast::{FunctionId, Operator},
};

/// Which clauses are evaluated as the program runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clauses {
    None,
    All,
    /// What a proof claims: every `requires`, and the `ensures` of the first call.
    Proved,
}

/// A call that waits for another.
struct Frame {
    resume_at: u32,
    base: u32,
    closure: Value,
}

pub(crate) struct Machine<'p> {
    pub program: &'p Program,
    pub heap: Heap<'p>,
    pub limits: Limits,
    pub printed: String,
    pub(super) cursors: [Cursor; 2],
    pub(super) stack: Vec<Value>,
    frames: Vec<Frame>,
    /// The most slots that the stack has held, which are paid for.
    stack_peak: usize,
    clauses: Clauses,
    /// A clause may call its own function, so `ensures` is not checked from inside another.
    is_ensuring: bool,
    /// The instruction after the one that is running.
    next: usize,
}

impl<'p> Machine<'p> {
    pub fn new(program: &'p Program, limits: Limits, clauses: Clauses) -> Self {
        Self {
            program,
            heap: Heap::new(&program.code.text, limits),
            limits,
            printed: String::new(),
            cursors: [Cursor::NONE; 2],
            stack: Vec::with_capacity(64),
            frames: Vec::with_capacity(16),
            stack_peak: 0,
            clauses,
            is_ensuring: false,
            next: 0,
        }
    }

    pub fn steps_used(&self) -> u64 {
        self.limits.steps - self.heap.meter.steps_left
    }

    /// Where the run stopped, then each call that was waiting, innermost first.
    pub fn trace(&self) -> impl Iterator<Item = Place> {
        let waiting = self.frames.iter().rev().map(|frame| frame.resume_at as usize);
        let running = [self.next].into_iter().chain(waiting).filter_map(|next| next.checked_sub(1));
        running.map(|index| self.program.code.places[index])
    }

    pub fn call(&mut self, function: FunctionId, args: &[Value]) -> Run<Value> {
        self.stack.extend_from_slice(args);
        self.run(self.entry(function))
    }

    fn entry(&self, function: FunctionId) -> u32 {
        self.program.code.entries[function.0 as usize][usize::from(self.clauses != Clauses::None)]
    }

    /// Runs the code at `entry`, whose arguments are on the stack.
    pub fn run(&mut self, entry: u32) -> Run<Value> {
        let code = &self.program.code;
        let (mut base, mut closure) = (0, Value::UNIT);
        self.next = entry as usize;
        loop {
            let op = code.ops[self.next];
            self.next += 1;
            self.heap.meter.steps(1)?;
            let (entry, args, is_tail, callee) = match op {
                Op::Call { function, args, is_tail } => {
                    (self.entry(function), args, is_tail, Value::UNIT)
                }
                Op::CallBody { entry, args, is_tail } => (entry, args, is_tail, Value::UNIT),
                Op::CallValue { args, is_tail } => {
                    let callee = self.stack.remove(self.stack.len() - args as usize - 1);
                    match callee {
                        Value::Closure { entry, .. } => (entry, args, is_tail, callee),
                        Value::Function(function) => (self.entry(function), args, is_tail, callee),
                        Value::Constructor(id) => {
                            self.build(args, |fields| Value::Variant(id, fields))?;
                            continue;
                        }
                        _ => return Err(Stop::Internal),
                    }
                }
                Op::Return => {
                    let value = self.pop()?;
                    self.stack.truncate(base);
                    let Some(frame) = self.frames.pop() else { return Ok(value) };
                    self.stack.push(value);
                    (self.next, base, closure) =
                        (frame.resume_at as usize, frame.base as usize, frame.closure);
                    continue;
                }
                _ => {
                    self.step(op, base, closure)?;
                    continue;
                }
            };
            let first = self.stack.len() - args as usize;
            if is_tail {
                // Calling `memmove` for so few values would cost more than moving them.
                for index in 0..args as usize {
                    self.stack[base + index] = self.stack[first + index];
                }
                self.stack.truncate(base + args as usize);
            } else {
                self.wait(Frame { resume_at: self.next as u32, base: base as u32, closure })?;
                base = first;
            }
            (self.next, closure) = (entry as usize, callee);
        }
    }

    #[inline(always)]
    fn wait(&mut self, frame: Frame) -> Run<()> {
        if self.frames.len() >= self.limits.depth as usize {
            return Err(Stop::DepthLimit);
        }
        let slots = self.stack.len() + 2 * self.frames.len();
        if slots > self.stack_peak {
            self.heap.meter.allocate((slots - self.stack_peak) * VALUE_BYTES)?;
            self.stack_peak = slots;
        }
        self.frames.push(frame);
        Ok(())
    }

    #[inline(always)]
    fn step(&mut self, op: Op, base: usize, closure: Value) -> Run<()> {
        let local = |machine: &Self, slot: u32| machine.stack[base + slot as usize];
        match op {
            Op::Constant(index) => self.stack.push(self.program.code.constants[index as usize]),
            Op::Local(slot) => self.stack.push(local(self, slot)),
            Op::Captured { up, index } => {
                let Value::Closure { captures, .. } = self.enclosing(closure, up)? else {
                    return Err(Stop::Internal);
                };
                self.stack.push(self.heap.cells[(captures + index) as usize]);
            }
            Op::Enclosing { up } => {
                let closure = self.enclosing(closure, up)?;
                self.stack.push(closure);
            }
            Op::Truncate(slots) => self.stack.truncate(base + slots as usize),
            Op::Collapse(slots) => {
                let top = self.pop()?;
                self.stack.truncate(base + slots as usize);
                self.stack.push(top);
            }
            Op::Jump { to } => self.next = to as usize,
            Op::JumpUnless { to } => {
                if !self.pop_bool()? {
                    self.next = to as usize;
                }
            }
            Op::Decide { when, to } => {
                if self.pop_bool()? == when {
                    self.stack.push(Value::Bool(when));
                    self.next = to as usize;
                }
            }
            Op::Unwrap { slot, constructor, otherwise } => match local(self, slot) {
                Value::Variant(found, fields) if found == constructor => {
                    self.heap.meter.steps(fields.len as usize / 4)?;
                    self.heap.get(fields).iter().for_each(|&field| self.stack.push(field));
                }
                Value::Variant(..) => self.next = otherwise as usize,
                _ => return Err(Stop::Internal),
            },
            Op::Uncons { slot, otherwise } => match self.heap.uncons(as_list(local(self, slot))?) {
                Some((head, tail)) => self.stack.extend([head, Value::List(tail)]),
                None => self.next = otherwise as usize,
            },
            Op::IsEmpty { slot, otherwise } => {
                if as_list(local(self, slot))?.len > 0 {
                    self.next = otherwise as usize;
                }
            }
            Op::Increment(slot) => {
                let Value::Int(index) = &mut self.stack[base + slot as usize] else {
                    return Err(Stop::Internal);
                };
                *index = arithmetic(Operator::Add, *index, 1)?;
            }
            Op::Not => {
                let value = !self.pop_bool()?;
                self.stack.push(Value::Bool(value));
            }
            Op::Negate => {
                let negated = match self.pop()? {
                    Value::Int(n) => Value::Int(n.checked_neg().ok_or(Stop::Overflow)?),
                    Value::Float(x) => Value::Float(-x),
                    _ => return Err(Stop::Internal),
                };
                self.stack.push(negated);
            }
            Op::Binary(operator) => self.binary(operator)?,
            Op::Field(index) => {
                let (Value::Record(_, fields) | Value::Tuple(fields)) = self.pop()? else {
                    return Err(Stop::Internal);
                };
                self.stack.push(*self.heap.get(fields).get(index as usize).ok_or(Stop::Internal)?);
            }
            Op::Replace(index) => self.replace(index)?,
            Op::Tuple(count) => self.build(count, Value::Tuple)?,
            Op::Record(layout, count) => {
                self.build(count, |fields| Value::Record(layout, fields))?
            }
            Op::Variant(id, count) => self.build(count, |fields| Value::Variant(id, fields))?,
            Op::List(count) => self.build(count, |items| Value::List(List::of(items)))?,
            Op::Interpolate(count) => self.interpolate(count)?,
            Op::Closure { entry, captures } => {
                self.heap.store(&[closure])?;
                self.build(captures, |cells| Value::Closure { entry, captures: cells.start })?;
            }
            Op::Native(native) => {
                let value = self.native(native)?;
                self.stack.push(value);
            }
            Op::Require => self.pop_bool()?.ok_or(Stop::Requires)?,
            Op::Ensure => self.pop_bool()?.ok_or(Stop::Ensures)?,
            Op::BeginEnsures { otherwise } => {
                if self.is_ensuring || self.clauses == Clauses::Proved && !self.frames.is_empty() {
                    self.next = otherwise as usize;
                } else {
                    self.is_ensuring = true;
                }
            }
            Op::EndEnsures => self.is_ensuring = false,
            Op::Unreachable
            | Op::Call { .. }
            | Op::CallValue { .. }
            | Op::CallBody { .. }
            | Op::Return => {
                return Err(Stop::Internal);
            }
        }
        Ok(())
    }

    fn pop(&mut self) -> Run<Value> {
        self.stack.pop().ok_or(Stop::Internal)
    }

    fn pop_bool(&mut self) -> Run<bool> {
        match self.pop()? {
            Value::Bool(value) => Ok(value),
            _ => Err(Stop::Internal),
        }
    }

    /// Moves the top `count` values to the arena, and pushes what `wrap` makes of them.
    #[inline(always)]
    fn build(&mut self, count: u32, wrap: impl FnOnce(Cells) -> Value) -> Run<()> {
        let first = self.stack.len() - count as usize;
        let cells = self.heap.store(&self.stack[first..])?;
        self.stack.truncate(first);
        self.stack.push(wrap(cells));
        Ok(())
    }

    fn enclosing(&mut self, mut closure: Value, up: u32) -> Run<Value> {
        self.heap.meter.steps(up as usize)?;
        for _ in 0..up {
            let Value::Closure { captures, .. } = closure else { return Err(Stop::Internal) };
            closure = self.heap.cells[captures as usize - 1];
        }
        Ok(closure)
    }

    fn replace(&mut self, index: u32) -> Run<()> {
        let (value, Value::Record(layout, fields)) = (self.pop()?, self.pop()?) else {
            return Err(Stop::Internal);
        };
        let copy = self.heap.copy_first(List::of(fields), fields.len)?;
        *self.heap.cells[copy.range()].get_mut(index as usize).ok_or(Stop::Internal)? = value;
        self.stack.push(Value::Record(layout, copy));
        Ok(())
    }

    /// The commonest cases are done in place.
    #[inline(always)]
    fn binary(&mut self, operator: Operator) -> Run<()> {
        use Operator::*;
        let [.., left, right] = &mut self.stack[..] else { return Err(Stop::Internal) };
        match (operator, &mut *left, &*right) {
            (Add | Subtract | Multiply | Divide | Remainder, Value::Int(a), Value::Int(b)) => {
                *a = arithmetic(operator, *a, *b)?;
            }
            (_, &mut Value::Int(a), Value::Int(b)) => {
                *left = Value::Bool(holds(operator, Some(a.cmp(b)))?)
            }
            (Cons, head, Value::List(tail)) => *left = Value::List(self.heap.cons(*head, *tail)?),
            (Equal | NotEqual, Value::String(a), Value::String(b)) => {
                *left = Value::Bool(self.heap.same_text(*a, *b)? == (operator == Equal));
            }
            _ => *left = operate(&mut self.heap, operator, *left, *right)?,
        }
        self.stack.pop();
        Ok(())
    }
}

#[inline(always)]
fn arithmetic(operator: Operator, a: i64, b: i64) -> Run<i64> {
    let exact = match operator {
        Operator::Add => a.checked_add(b),
        Operator::Subtract => a.checked_sub(b),
        Operator::Multiply => a.checked_mul(b),
        _ if b == 0 => return Err(Stop::DivisionByZero),
        Operator::Divide => a.checked_div(b),
        // The least int modulo -1 is 0, although the quotient would not fit.
        _ => Some(a.wrapping_rem(b)),
    };
    exact.ok_or(Stop::Overflow)
}

fn operate(heap: &mut Heap, operator: Operator, left: Value, right: Value) -> Run<Value> {
    use Operator::*;
    Ok(match (operator, left, right) {
        (Equal | NotEqual, ..) => Value::Bool(heap.equal(left, right)? == (operator == Equal)),
        (Join, Value::String(a), Value::String(b)) => Value::String(heap.join(a, b)?),
        (Join, Value::List(a), Value::List(b)) => Value::List(heap.append(a, b)?),
        (Add, Value::Float(a), Value::Float(b)) => Value::Float(a + b),
        (Subtract, Value::Float(a), Value::Float(b)) => Value::Float(a - b),
        (Multiply, Value::Float(a), Value::Float(b)) => Value::Float(a * b),
        (Divide, Value::Float(a), Value::Float(b)) => Value::Float(a / b),
        (Remainder, Value::Float(a), Value::Float(b)) => {
            // Its time grows with the gap between the exponents.
            heap.meter.steps(256)?;
            Value::Float(a % b)
        }
        (_, Value::Float(a), Value::Float(b)) => Value::Bool(holds(operator, a.partial_cmp(&b))?),
        (_, Value::String(a), Value::String(b)) => {
            heap.meter.scan(a.bytes.min(b.bytes) as usize)?;
            Value::Bool(holds(operator, Some(heap.text.get(a).cmp(heap.text.get(b))))?)
        }
        _ => return Err(Stop::Internal),
    })
}

#[inline(always)]
fn holds(comparison: Operator, order: Option<Ordering>) -> Run<bool> {
    Ok(match comparison {
        Operator::Equal => order.is_some_and(Ordering::is_eq),
        Operator::NotEqual => order.is_none_or(Ordering::is_ne),
        Operator::Less => order.is_some_and(Ordering::is_lt),
        Operator::LessEqual => order.is_some_and(Ordering::is_le),
        Operator::Greater => order.is_some_and(Ordering::is_gt),
        Operator::GreaterEqual => order.is_some_and(Ordering::is_ge),
        _ => return Err(Stop::Internal),
    })
}

fn as_list(value: Value) -> Run<List> {
    match value {
        Value::List(list) => Ok(list),
        _ => Err(Stop::Internal),
    }
}
