//! From a checked tree to instructions, in time and space linear in the tree.

use std::collections::HashMap;

use super::{
    code::{Code, Known, Op, Place},
    heap::{Cells, Value},
    natives::Native,
    text::Str,
};
use crate::{
    check::{Binding, Facts, types::Type},
    limits::with_stack,
    load::Module,
    source::Span,
    syntax::ast::{
        Arm, Ast, Body, ExprId, ExprKind, FunctionId, Literal, Name, Operator, PatternId,
        PatternKind, Statement,
    },
};

pub(crate) fn compile(ast: &Ast, facts: &Facts, modules: &[Module]) -> Code {
    let mut compiler = Compiler {
        ast,
        facts,
        modules,
        code: Code { known: known(ast, facts, modules), ..Code::default() },
        homes: vec![Home::default(); ast.patterns.len()],
        lambdas: Vec::new(),
        height: 0,
        place: Place { function: FunctionId(0), span: Span::default() },
    };
    for function in 0..ast.functions.len() {
        compiler.function(FunctionId(function as u32));
    }
    compiler.code
}

fn known(ast: &Ast, facts: &Facts, modules: &[Module]) -> Known {
    // Sums are numbered in the order of modules, and a program may reuse these names in its own.
    let constructor = |path: &str, name: &str| {
        let module = modules.iter().position(|module| module.path == path && module.is_std);
        let sum = facts.sums.iter().find(|sum| Some(sum.module) == module);
        let found = sum.and_then(|sum| sum.constructors().find(|&id| &ast[facts[id].name] == name));
        found.unwrap_or_default()
    };
    let object = constructor("std/json", "JObject");
    let members = facts[object].fields.first().and_then(|&list| facts.types.parts(list));
    Known {
        some: constructor("std/option", "Some"),
        none: constructor("std/option", "None"),
        ok: constructor("std/result", "Ok"),
        err: constructor("std/result", "Err"),
        null: constructor("std/json", "JNull"),
        bool: constructor("std/json", "JBool"),
        number: constructor("std/json", "JNumber"),
        string: constructor("std/json", "JString"),
        array: constructor("std/json", "JArray"),
        object,
        pair: members.and_then(|(_, pair)| facts.types.layout_of(pair[0])).unwrap_or_default(),
    }
}

/// Where a local lives: a slot in the frame of the function, or of the lambda this far inside it.
#[derive(Clone, Copy, Default)]
struct Home {
    lambda_depth: usize,
    slot: u32,
}

/// A lambda captures only from the frame just outside it, for itself and the lambdas within.
/// Otherwise many variables, used many lambdas deep, would take quadratic code.
#[derive(Default)]
struct Lambda {
    own_name: Option<PatternId>,
    captured_slots: Vec<u32>,
    capture_indexes: HashMap<u32, u32>,
}

/// A jump whose target is not known yet.
struct Forward(usize);

struct Compiler<'a> {
    ast: &'a Ast,
    facts: &'a Facts,
    modules: &'a [Module],
    code: Code,
    homes: Vec<Home>,
    lambdas: Vec<Lambda>,
    /// Slots in use in the current frame.
    height: u32,
    place: Place,
}

impl Compiler<'_> {
    fn here(&self) -> u32 {
        self.code.ops.len() as u32
    }

    fn emit(&mut self, op: Op) {
        self.code.ops.push(op);
        self.code.places.push(self.place);
    }

    /// Emits an instruction that pushes one value.
    fn push(&mut self, op: Op) {
        self.emit(op);
        self.height += 1;
    }

    fn constant(&mut self, value: Value) {
        self.code.constants.push(value);
        self.push(Op::Constant(self.code.constants.len() as u32 - 1));
    }

    fn forward(&mut self, op: Op) -> Forward {
        self.emit(op);
        Forward(self.code.ops.len() - 1)
    }

    fn land(&mut self, jump: Forward) {
        let here = self.here();
        if let Op::Jump { to }
        | Op::JumpUnless { to }
        | Op::Decide { to, .. }
        | Op::Unwrap { otherwise: to, .. }
        | Op::Uncons { otherwise: to, .. }
        | Op::IsEmpty { otherwise: to, .. }
        | Op::BeginEnsures { otherwise: to } = &mut self.code.ops[jump.0]
        {
            *to = here;
        }
    }

    /// Pops a condition, and jumps if it is false.
    fn unless(&mut self) -> Forward {
        self.height -= 1;
        self.forward(Op::JumpUnless { to: 0 })
    }

    fn house(&mut self, local: PatternId, slot: u32) {
        self.homes[local.0 as usize] = Home { lambda_depth: self.lambdas.len(), slot };
    }

    fn begin_frame(&mut self, params: impl IntoIterator<Item = PatternId>) -> u32 {
        self.height = 0;
        for param in params {
            self.house(param, self.height);
            self.height += 1;
        }
        self.here()
    }

    fn native(&self, function: FunctionId) -> Option<Native> {
        let path = &self.modules[self.facts.signature(function).module].path;
        let is_native = matches!(self.ast[function].body, Body::Native);
        is_native.then(|| Native::named(path, &self.ast[self.ast[function].name.symbol])).flatten()
    }

    fn function(&mut self, id: FunctionId) {
        let function = &self.ast[id];
        let params = || function.params.iter().map(|(param, _)| *param);
        let args = function.params.len() as u32;
        self.place = Place { function: id, span: function.name.span };
        let entry = self.begin_frame(params());
        match function.body {
            Body::Expr(body) => self.expr(body, true),
            _ => {
                self.emit(self.native(id).map_or(Op::Unreachable, Op::Native));
                self.emit(Op::Return);
            }
        }

        let has_contract = !function.requires.is_empty() || !function.ensures.is_empty();
        let checked_entry = if has_contract { self.begin_frame(params()) } else { entry };
        self.code.entries.push([entry, checked_entry]);
        if has_contract {
            self.clauses(&function.requires, Op::Require);
            (0..args).for_each(|slot| self.emit(Op::Local(slot)));
            self.push(Op::CallBody { entry, args, is_tail: function.ensures.is_empty() });
            self.house(function.result, args);
            let skip = self.forward(Op::BeginEnsures { otherwise: 0 });
            self.clauses(&function.ensures, Op::Ensure);
            self.emit(Op::EndEnsures);
            self.land(skip);
            self.emit(Op::Return);
        }

        for row in &function.rows {
            let entry = self.begin_frame([]);
            self.code.rows.insert(row.call, entry);
            self.all([row.call, row.expected]);
            self.emit(Op::Tuple(2));
            self.emit(Op::Return);
        }
    }

    fn clauses(&mut self, clauses: &[ExprId], check: Op) {
        for &clause in clauses {
            self.expr(clause, false);
            self.place.span = self.ast[clause].span;
            self.emit(check);
            self.height -= 1;
        }
    }

    fn all(&mut self, exprs: impl IntoIterator<Item = ExprId>) -> u32 {
        let before = self.height;
        exprs.into_iter().for_each(|expr| self.expr(expr, false));
        self.height - before
    }

    /// Leaves one more value on the stack or, in tail position, returns it.
    fn expr(&mut self, id: ExprId, is_tail: bool) {
        let (height, outer) = (self.height, self.place);
        self.place.span = self.ast[id].span;
        let has_returned = with_stack(|| self.form(id, is_tail));
        if is_tail && !has_returned {
            self.emit(Op::Return);
        }
        (self.height, self.place) = (height + 1, outer);
    }

    /// Returns whether it has seen to tail position itself.
    fn form(&mut self, id: ExprId, is_tail: bool) -> bool {
        let height = self.height;
        let op = match &self.ast[id].kind {
            ExprKind::Literal(literal) => {
                self.literal(literal);
                return false;
            }
            ExprKind::Name(_) => {
                self.name(self.facts.binding(id));
                return false;
            }
            ExprKind::Call(callee, args) => return self.call(*callee, args, is_tail),
            ExprKind::Interpolation(parts) => Op::Interpolate(self.all(parts.iter().copied())),
            ExprKind::Field(record, name) => {
                self.expr(*record, false);
                Op::Field(self.field_index(self.facts.type_of(*record), *name))
            }
            ExprKind::Not(operand) => {
                self.expr(*operand, false);
                Op::Not
            }
            ExprKind::Negate(operand) => {
                self.expr(*operand, false);
                Op::Negate
            }
            ExprKind::Binary(operator @ (Operator::And | Operator::Or), left, right) => {
                self.expr(*left, false);
                let decided = self.forward(Op::Decide { when: *operator == Operator::Or, to: 0 });
                self.height = height;
                self.expr(*right, is_tail);
                self.land(decided);
                return false;
            }
            ExprKind::Binary(operator, left, right) => {
                self.all([*left, *right]);
                Op::Binary(*operator)
            }
            ExprKind::List(items) => Op::List(self.all(items.iter().copied())),
            ExprKind::Tuple(parts) => Op::Tuple(self.all(parts.iter().copied())),
            ExprKind::Record(fields) => self.record(self.facts.type_of(id), fields),
            ExprKind::Update(record, fields) => {
                self.expr(*record, false);
                for (name, value) in fields {
                    self.expr(*value, false);
                    self.emit(Op::Replace(self.field_index(self.facts.type_of(id), *name)));
                    self.height -= 1;
                }
                return false;
            }
            ExprKind::Block(statements, last) => {
                statements.iter().for_each(|statement| self.statement(statement));
                self.expr(*last, is_tail);
                if is_tail || statements.is_empty() {
                    return true;
                }
                Op::Collapse(height)
            }
            ExprKind::If(condition, then, otherwise) => {
                self.expr(*condition, false);
                let skip = self.unless();
                self.expr(*then, is_tail);
                let end = (!is_tail).then(|| self.forward(Op::Jump { to: 0 }));
                self.land(skip);
                self.height = height;
                self.expr(*otherwise, is_tail);
                end.into_iter().for_each(|end| self.land(end));
                return true;
            }
            ExprKind::Match(subject, arms) => {
                self.arms(*subject, arms, is_tail);
                if is_tail {
                    return true;
                }
                Op::Collapse(height)
            }
            ExprKind::Lambda(params, body) => self.lambda(params, *body, None),
            ExprKind::Forall { index, low, high, body } => self.forall(*index, *low, *high, *body),
        };
        self.emit(op);
        false
    }

    fn literal(&mut self, literal: &Literal) {
        let value = match literal {
            Literal::Int(value) => Value::Int(*value),
            Literal::Float(value) => Value::Float(*value),
            Literal::Bool(value) => Value::Bool(*value),
            Literal::String(text) => {
                let start = self.code.text.len() as u32;
                self.code.text.push_str(text);
                Value::String(Str::new(start, text))
            }
        };
        self.constant(value);
    }

    fn name(&mut self, binding: Binding) {
        let local = match binding {
            Binding::Local(local) => local,
            Binding::Function(function) => return self.constant(Value::Function(function)),
            Binding::Constructor(id) if self.facts[id].fields.is_empty() => {
                return self.constant(Value::Variant(id, Cells::NONE));
            }
            Binding::Constructor(id) => return self.constant(Value::Constructor(id)),
            Binding::None => return self.push(Op::Unreachable),
        };
        let Home { lambda_depth, slot } = self.homes[local.0 as usize];
        let depth = self.lambdas.len();
        let Some(lambda) = self.lambdas.get_mut(lambda_depth) else {
            return self.push(Op::Local(slot));
        };
        let up = (depth - lambda_depth - 1) as u32;
        if lambda.own_name == Some(local) {
            return self.push(Op::Enclosing { up });
        }
        let index = *lambda.capture_indexes.entry(slot).or_insert_with(|| {
            lambda.captured_slots.push(slot);
            lambda.captured_slots.len() as u32 - 1
        });
        self.push(Op::Captured { up, index });
    }

    fn call(&mut self, callee: ExprId, args: &[ExprId], is_tail: bool) -> bool {
        let binding = self.facts.binding(callee);
        if !matches!(binding, Binding::Function(_) | Binding::Constructor(_)) {
            self.expr(callee, false);
        }
        let args = self.all(args.iter().copied());
        let op = match binding {
            Binding::Constructor(id) => Op::Variant(id, args),
            Binding::Function(function) => {
                self.native(function).map_or(Op::Call { function, args, is_tail }, Op::Native)
            }
            _ => Op::CallValue { args, is_tail },
        };
        self.emit(op);
        matches!(op, Op::Call { .. })
    }

    fn field_index(&self, record: Type, name: Name) -> u32 {
        self.facts
            .types
            .field_index(self.ast, record, name.symbol)
            .map_or(u32::MAX, |index| index as u32)
    }

    /// Fields are evaluated as written, and stored in alphabetical order.
    fn record(&mut self, ty: Type, fields: &[(Name, ExprId)]) -> Op {
        let height = self.height;
        let count = self.all(fields.iter().map(|(_, value)| *value));
        let build = self
            .facts
            .types
            .layout_of(ty)
            .map_or(Op::Unreachable, |layout| Op::Record(layout, count));
        let mut order: Vec<_> = (0..count).collect();
        order.sort_by_key(|&index| &self.ast[fields[index as usize].0.symbol]);
        if order.is_sorted() {
            return build;
        }
        order.into_iter().for_each(|index| self.emit(Op::Local(height + index)));
        self.emit(build);
        Op::Collapse(height)
    }

    fn statement(&mut self, statement: &Statement) {
        let slot = self.height;
        let binding = match statement {
            Statement::Expr(expr) => return self.expr(*expr, false),
            Statement::Let(binding) => binding,
        };
        match &self.ast[binding.value].kind {
            ExprKind::Lambda(params, body) if binding.recursive => {
                self.house(binding.pattern, slot);
                let closure = self.lambda(params, *body, Some(binding.pattern));
                self.push(closure);
            }
            _ => self.expr(binding.value, false),
        }
        // The pattern cannot fail, so its jumps are never taken.
        self.pattern(binding.pattern, slot, &mut Vec::new());
    }

    fn lambda(&mut self, params: &[PatternId], body: ExprId, own_name: Option<PatternId>) -> Op {
        let height = self.height;
        let skip = self.forward(Op::Jump { to: 0 });
        self.lambdas.push(Lambda { own_name, ..Lambda::default() });
        let entry = self.begin_frame(params.iter().copied());
        self.expr(body, true);
        let captured = self.lambdas.pop().unwrap_or_default().captured_slots;
        self.land(skip);
        self.height = height;
        captured.iter().for_each(|&slot| self.emit(Op::Local(slot)));
        Op::Closure { entry, captures: captured.len() as u32 }
    }

    fn arms(&mut self, subject: ExprId, arms: &[Arm], is_tail: bool) {
        // A local of this frame is matched where it lies.
        let home = match self.facts.binding(subject) {
            Binding::Local(local) => Some(self.homes[local.0 as usize]),
            _ => None,
        };
        let slot = home.filter(|home| home.lambda_depth == self.lambdas.len()).map_or_else(
            || {
                self.expr(subject, false);
                self.height - 1
            },
            |home| home.slot,
        );
        let height = self.height;
        let mut ends = Vec::new();
        for arm in arms {
            let mut failures = Vec::new();
            self.pattern(arm.pattern, slot, &mut failures);
            if let Some(guard) = arm.guard {
                self.expr(guard, false);
                failures.push((self.unless(), self.height));
            }
            self.expr(arm.body, is_tail);
            ends.extend((!is_tail).then(|| self.forward(Op::Jump { to: 0 })));
            let leaves_parts = failures.iter().any(|(_, left)| *left > height);
            failures.into_iter().for_each(|(jump, _)| self.land(jump));
            if leaves_parts {
                self.emit(Op::Truncate(height));
            }
            self.height = height;
        }
        self.emit(Op::Unreachable);
        ends.into_iter().for_each(|end| self.land(end));
    }

    /// Tests the value in `slot`, pushing its parts. Each way to fail is added to `failures`, with
    /// the height that it leaves.
    fn pattern(&mut self, id: PatternId, slot: u32, failures: &mut Vec<(Forward, u32)>) {
        let first = self.height;
        let parts = match &self.ast[id].kind {
            PatternKind::Wildcard => return,
            PatternKind::Bind(_) => return self.house(id, slot),
            PatternKind::Literal(literal) => {
                self.emit(Op::Local(slot));
                self.literal(literal);
                self.emit(Op::Binary(Operator::Equal));
                return failures.push((self.unless(), first));
            }
            PatternKind::Nil => {
                return failures.push((self.forward(Op::IsEmpty { slot, otherwise: 0 }), first));
            }
            PatternKind::Cons(head, tail) => {
                failures.push((self.forward(Op::Uncons { slot, otherwise: 0 }), first));
                vec![*head, *tail]
            }
            PatternKind::Constructor(_, fields) => {
                let constructor = self.facts.matched_constructor(id).unwrap_or_default();
                failures
                    .push((self.forward(Op::Unwrap { slot, constructor, otherwise: 0 }), first));
                fields.clone()
            }
            PatternKind::Tuple(parts) => {
                (0..parts.len()).for_each(|index| self.read_field(slot, index as u32));
                parts.clone()
            }
            PatternKind::Record(fields) => {
                let ty = self.facts.matched_type(id);
                fields
                    .iter()
                    .for_each(|(name, _)| self.read_field(slot, self.field_index(ty, *name)));
                fields.iter().map(|(_, pattern)| *pattern).collect()
            }
        };
        self.height = first + parts.len() as u32;
        for (slot, part) in (first..).zip(parts) {
            with_stack(|| self.pattern(part, slot, failures));
        }
    }

    fn read_field(&mut self, slot: u32, index: u32) {
        self.emit(Op::Local(slot));
        self.emit(Op::Field(index));
    }

    fn forall(&mut self, index: PatternId, low: ExprId, high: ExprId, body: ExprId) -> Op {
        let slot = self.height;
        self.all([low, high]);
        self.house(index, slot);
        let top = self.here();
        self.emit(Op::Local(slot));
        self.emit(Op::Local(slot + 1));
        self.emit(Op::Binary(Operator::GreaterEqual));
        let finished = self.forward(Op::Decide { when: true, to: 0 });
        self.expr(body, false);
        let refuted = self.forward(Op::Decide { when: false, to: 0 });
        self.emit(Op::Increment(slot));
        self.emit(Op::Jump { to: top });
        self.land(finished);
        self.land(refuted);
        Op::Collapse(slot)
    }
}
