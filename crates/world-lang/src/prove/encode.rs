//! Runs a function on symbolic arguments, in the evaluator's order, and collects the conditions
//! under which it goes wrong.

use std::{collections::HashMap, fmt, mem};

use super::{
    sorts::{Form, Shape, Sorts, Variant},
    terms::{Script, Term, Terms},
};
use crate::{
    Program,
    check::{
        Binding,
        types::{Type, Types},
    },
    limits::{NESTING_MAX, with_stack},
    syntax::ast::{
        Arm, Body, ExprId, ExprKind, FunctionId, Name, Operator, PatternId, PatternKind, Statement,
    },
};

/// Work for one function, counted in expressions, terms and types.
const FUEL: usize = 500_000;
const QUANTIFIERS_MAX: usize = 16;

/// Each term is a condition on the parameters, and takes `requires` into account.
pub(super) struct Obligations {
    pub script: Script,
    pub sorts: Sorts,
    pub params: Vec<Term>,
    /// The contract is broken.
    pub fault: Term,
    /// Recursion goes deeper than it was unrolled, and nothing after that is known.
    pub too_deep: Term,
    /// The body overflows.
    pub overflow: Term,
    /// The body or a clause does.
    pub any_overflow: Term,
    pub returns: Term,
    pub repeats_body: bool,
}

/// Why a function cannot be put to the solver.
pub(super) enum Outside {
    Uses(String),
    TooLarge,
}

pub(super) type Encoded<T> = Result<T, Outside>;

pub(super) fn outside<T>(what: impl Into<String>) -> Encoded<T> {
    Err(Outside::Uses(what.into()))
}

impl fmt::Display for Outside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uses(what) => write!(f, "proofs cannot follow {what}"),
            Self::TooLarge => {
                f.write_str("with its calls and types written out, it is beyond the limit on size")
            }
        }
    }
}

pub(super) fn encode(
    program: &Program,
    types: &mut Types,
    id: FunctionId,
    unroll: u32,
) -> Encoded<Obligations> {
    types.fuel = FUEL;
    let mut encoder = Encoder {
        program,
        terms: Terms::new(&program.facts, types),
        frame: Frame::default(),
        reach: Term::bool(true),
        cuts: 0,
        events: Events::default(),
        in_clause: false,
        active: HashMap::new(),
        unroll,
        depth: 0,
    };
    let (params, repeats_body) = encoder.root(id)?;
    let Encoder { mut terms, events, reach, .. } = encoder;
    let fault = terms.any(&events.faults)?;
    let too_deep = terms.any(&events.too_deep)?;
    let overflow = terms.any(&events.overflows)?;
    let any_overflow = terms.any(events.overflows.iter().chain(&events.clause_overflows))?;
    if terms.types.fuel == 0 {
        return Err(Outside::TooLarge);
    }
    let (script, sorts) = terms.finish();
    let returns = reach;
    Ok(Obligations {
        script,
        sorts,
        params,
        fault,
        too_deep,
        overflow,
        any_overflow,
        returns,
        repeats_body,
    })
}

#[derive(Default)]
struct Events {
    faults: Vec<Term>,
    too_deep: Vec<Term>,
    overflows: Vec<Term>,
    clause_overflows: Vec<Term>,
}

impl Events {
    fn kinds(&mut self) -> [&mut Vec<Term>; 4] {
        [&mut self.faults, &mut self.too_deep, &mut self.overflows, &mut self.clause_overflows]
    }
}

/// One call that is being inlined.
#[derive(Default)]
struct Frame {
    locals: HashMap<PatternId, Term>,
    /// The value of each `let`, to be encoded again if it is generic and is used at another type.
    definitions: HashMap<PatternId, ExprId>,
    /// What type parameters stand for, and the ground form of each type that was asked about.
    grounded: HashMap<Type, Type>,
    type_args: Vec<(Type, Type)>,
}

/// The branches of an `if` or a `match` so far.
struct Branches {
    reach_before: Term,
    cuts_before: usize,
    /// Each one's condition and value, and the reach at its end.
    taken: Vec<[Term; 3]>,
}

pub(super) struct Encoder<'a> {
    pub program: &'a Program,
    pub terms: Terms<'a>,
    frame: Frame,
    /// When a run gets to this point. A fault does not narrow it: any fault spoils the proof.
    reach: Term,
    /// How often `reach` has been narrowed by something other than a branch.
    cuts: usize,
    events: Events,
    in_clause: bool,
    active: HashMap<FunctionId, u32>,
    unroll: u32,
    depth: usize,
}

impl Encoder<'_> {
    /// Returns the parameters, and whether `ensures` only repeats the body.
    fn root(&mut self, id: FunctionId) -> Encoded<(Vec<Term>, bool)> {
        let (ast, signature) = (&self.program.ast, self.program.facts.signature(id));
        let function = &ast[id];
        let body = match function.body {
            _ if !function.effects.is_empty() => return outside("effects"),
            _ if !function.type_params.is_empty() => {
                return outside("a type variable, except in a callee");
            }
            Body::Expr(body) => body,
            Body::Native | Body::Broken => return outside("a function with no body"),
        };
        let mut params = Vec::new();
        for (&ty, (pattern, _)) in signature.params.iter().zip(&function.params) {
            if self.terms.sort(ty)?.holds_function {
                return outside("functions as values");
            }
            let param = self.terms.constant(ty)?;
            self.frame.locals.insert(*pattern, param.clone());
            params.push(param);
        }
        for &clause in &function.requires {
            let holds = self.clause(clause)?;
            self.cut(&holds)?;
        }
        self.active.insert(id, 1);
        let result = self.expr(body)?;
        self.active.clear();
        self.frame.locals.insert(function.result, result.clone());

        let is_result = |expr| self.program.facts.binding(expr) == Binding::Local(function.result);
        let repeated = self.equal(&result, &result).ok();
        let mut repeats_body = true;
        for &clause in &function.ensures {
            let holds = self.clause(clause)?;
            // Equal terms have equal names, so this also sees through `let`s and calls.
            repeats_body &= Some(&holds) == repeated.as_ref()
                && matches!(ast[clause].kind, ExprKind::Binary(Operator::Equal, a, b) if is_result(a) || is_result(b));
            self.demand(&holds)?;
        }
        Ok((params, repeats_body))
    }

    fn clause(&mut self, clause: ExprId) -> Encoded<Term> {
        let outer = mem::replace(&mut self.in_clause, true);
        let holds = self.expr(clause);
        self.in_clause = outer;
        holds
    }

    /// Runs go on from here only if `condition` holds.
    fn cut(&mut self, condition: &Term) -> Encoded<()> {
        self.reach = self.terms.all([&self.reach, condition])?;
        self.cuts += 1;
        Ok(())
    }

    fn reached_without(&mut self, condition: &Term) -> Encoded<Term> {
        let fails = self.terms.not(condition)?;
        self.terms.all([&self.reach, &fails])
    }

    /// It is a fault to get here unless `condition` holds.
    pub fn demand(&mut self, condition: &Term) -> Encoded<()> {
        let fault = self.reached_without(condition)?;
        self.events.faults.push(fault);
        Ok(())
    }

    /// Overflow ends a run of the body. A clause is proved over unbounded integers instead, so
    /// that it cannot pass by overflowing. So is a `forall`, which may end before it overflows.
    pub fn may_overflow(&mut self, fits: &Term) -> Encoded<()> {
        let overflow = self.reached_without(fits)?;
        if self.in_clause {
            self.events.clause_overflows.push(overflow);
            return Ok(());
        }
        self.events.overflows.push(overflow);
        if self.terms.quantifiers == 0 { self.cut(fits) } else { Ok(()) }
    }

    /// A type that nothing decided is `int`.
    fn ground(&mut self, ty: Type) -> Type {
        self.terms.types.copy(ty, &mut self.frame.grounded, &|_| Type::INT, 0)
    }

    /// What the type parameters of a generic name stand for where it is used.
    fn type_args(&mut self, name: ExprId) -> Vec<(Type, Type)> {
        let pairs = self.program.facts.instances.get(&name).into_iter().flatten();
        pairs.map(|&(param, ty)| (param, self.ground(ty))).collect()
    }

    /// Returns those that were in force.
    fn set_type_args(&mut self, type_args: Vec<(Type, Type)>) -> Vec<(Type, Type)> {
        self.terms.types.spend(type_args.len());
        self.frame.grounded = type_args.iter().copied().collect();
        mem::replace(&mut self.frame.type_args, type_args)
    }

    fn nested<T>(&mut self, step: impl FnOnce(&mut Self) -> Encoded<T>) -> Encoded<T> {
        if !self.terms.types.spend(1) || self.depth > 2 * NESTING_MAX {
            return Err(Outside::TooLarge);
        }
        self.depth += 1;
        let result = with_stack(|| step(self));
        self.depth -= 1;
        result
    }

    fn all(&mut self, exprs: &[ExprId]) -> Encoded<Vec<Term>> {
        exprs.iter().map(|&expr| self.expr(expr)).collect()
    }

    fn expr(&mut self, id: ExprId) -> Encoded<Term> {
        self.nested(|encoder| encoder.form(id))
    }

    fn form(&mut self, id: ExprId) -> Encoded<Term> {
        let ty = self.ground(self.program.facts.type_of(id));
        match &self.program.ast[id].kind {
            ExprKind::Literal(literal) => self.literal(literal),
            ExprKind::Interpolation(parts) => {
                let parts = self.all(parts)?;
                let shown: Vec<_> =
                    parts.iter().map(|part| self.show(part)).collect::<Encoded<_>>()?;
                self.join(ty, &shown)
            }
            ExprKind::Name(_) => self.name(id, ty),
            ExprKind::Call(callee, args) => self.call(*callee, args, ty),
            ExprKind::Field(record, name) => {
                let record = self.expr(*record)?;
                self.field(&record, *name)
            }
            ExprKind::Not(operand) => {
                self.expr(*operand).and_then(|operand| self.terms.not(&operand))
            }
            ExprKind::Negate(operand) => {
                self.expr(*operand).and_then(|operand| self.negate(&operand))
            }
            ExprKind::Binary(operator @ (Operator::And | Operator::Or), left, right) => {
                let left = self.expr(*left)?;
                self.short_circuit(*operator, left, *right)
            }
            ExprKind::Binary(operator, left, right) => {
                let (left, right) = (self.expr(*left)?, self.expr(*right)?);
                self.binary(*operator, &left, &right)
            }
            ExprKind::List(items) => self.all(items).and_then(|items| self.list(ty, &items)),
            ExprKind::Tuple(parts) => {
                self.all(parts).and_then(|parts| self.build(ty, None, &parts))
            }
            ExprKind::Record(fields) => self.record(ty, None, fields),
            ExprKind::Update(record, fields) => {
                let record = self.expr(*record)?;
                self.record(ty, Some(&record), fields)
            }
            ExprKind::Block(statements, last) => {
                statements.iter().try_for_each(|statement| self.statement(statement))?;
                self.expr(*last)
            }
            ExprKind::If(condition, then, otherwise) => {
                let condition = self.expr(*condition)?;
                let mut branches = self.branches();
                self.branch(&mut branches, condition, |encoder| encoder.expr(*then))?;
                self.branch(&mut branches, Term::bool(true), |encoder| encoder.expr(*otherwise))?;
                self.merge(branches)
            }
            ExprKind::Match(subject, arms) => self.arms(*subject, arms),
            ExprKind::Lambda(..) => outside("functions as values"),
            ExprKind::Forall { index, low, high, body } => self.forall(*index, *low, *high, *body),
        }
    }

    fn statement(&mut self, statement: &Statement) -> Encoded<()> {
        match statement {
            Statement::Expr(expr) => self.expr(*expr).map(drop),
            Statement::Let(binding) => {
                let value = self.expr(binding.value)?;
                self.frame.definitions.insert(binding.pattern, binding.value);
                self.pattern(binding.pattern, value).map(drop)
            }
        }
    }

    fn name(&mut self, id: ExprId, ty: Type) -> Encoded<Term> {
        match self.program.facts.binding(id) {
            Binding::Local(local) => {
                match (self.frame.locals.get(&local), self.frame.definitions.get(&local)) {
                    (Some(value), _) if value.ty == ty => Ok(value.clone()),
                    (_, Some(&definition)) => {
                        let type_args = [self.frame.type_args.clone(), self.type_args(id)].concat();
                        let outer = self.set_type_args(type_args);
                        let value = self.expr(definition);
                        self.set_type_args(outer);
                        value
                    }
                    _ => outside("a generic local"),
                }
            }
            Binding::Constructor(id) if self.program.facts[id].fields.is_empty() => {
                self.build(ty, Some(Form::Constructor(id)), &[])
            }
            _ => outside("functions as values"),
        }
    }

    fn call(&mut self, callee: ExprId, args: &[ExprId], ty: Type) -> Encoded<Term> {
        let args = self.all(args)?;
        let id = match self.program.facts.binding(callee) {
            Binding::Constructor(id) => return self.build(ty, Some(Form::Constructor(id)), &args),
            Binding::Function(id) => id,
            _ => return outside("functions as values"),
        };
        let function = &self.program.ast[id];
        let Body::Expr(body) = function.body else { return self.builtin(id, &args, ty) };
        let active = self.active.entry(id).or_default();
        if *active > self.unroll {
            self.events.too_deep.push(self.reach.clone());
            self.cut(&Term::bool(false))?;
            return self.terms.constant(ty);
        }
        *active += 1;
        let type_args = self.type_args(callee);
        let locals = function.params.iter().map(|(param, _)| *param).zip(args).collect();
        let caller = mem::replace(&mut self.frame, Frame { locals, ..Frame::default() });
        self.set_type_args(type_args);
        for &clause in &function.requires {
            let holds = self.clause(clause)?;
            self.demand(&holds)?;
        }
        let result = self.expr(body)?;
        self.frame = caller;
        *self.active.entry(id).or_default() -= 1;
        Ok(result)
    }

    /// Calls `read` on the variant with this form, or on the only one.
    fn with_variant<T>(
        &mut self,
        ty: Type,
        form: Option<Form>,
        read: impl FnOnce(&mut Self, &Variant) -> Encoded<T>,
    ) -> Encoded<T> {
        let sort = self.terms.sort(ty)?;
        let Shape::Data(variants) = &sort.shape else { return outside("a value of no known type") };
        let position =
            variants.iter().position(|variant| form.is_none_or(|form| form == variant.form));
        let position = position.ok_or(Outside::TooLarge)?;
        self.terms.types.spend(position / 16);
        read(self, &variants[position])
    }

    fn build(&mut self, ty: Type, form: Option<Form>, fields: &[Term]) -> Encoded<Term> {
        let fields: Vec<_> = fields.iter().collect();
        self.with_variant(ty, form, |encoder, variant| {
            encoder.terms.apply(ty, &variant.name, &fields)
        })
    }

    fn field_index(&self, record: Type, name: Name) -> Encoded<usize> {
        let index = self.terms.types.field_index(&self.program.ast, record, name.symbol);
        index.ok_or(Outside::TooLarge)
    }

    fn field(&mut self, record: &Term, name: Name) -> Encoded<Term> {
        let index = self.field_index(record.ty, name)?;
        self.with_variant(record.ty, None, |encoder, variant| {
            encoder.terms.select(record, variant, index)
        })
    }

    /// Fields that are not given come from `base`.
    fn record(&mut self, ty: Type, base: Option<&Term>, given: &[(Name, ExprId)]) -> Encoded<Term> {
        let mut values = HashMap::new();
        for &(name, value) in given {
            values.insert(self.field_index(ty, name)?, self.expr(value)?);
        }
        let fields: Vec<_> = self.with_variant(ty, None, |encoder, variant| {
            let field = |index| match values.remove(&index) {
                Some(value) => Ok(value),
                None => encoder.terms.select(base.ok_or(Outside::TooLarge)?, variant, index),
            };
            (0..variant.fields.len()).map(field).collect()
        })?;
        self.build(ty, None, &fields)
    }

    fn branches(&self) -> Branches {
        Branches { reach_before: self.reach.clone(), cuts_before: self.cuts, taken: Vec::new() }
    }

    /// Adds a branch that is taken if no earlier one is, and `condition` holds.
    fn branch(
        &mut self,
        branches: &mut Branches,
        condition: Term,
        value: impl FnOnce(&mut Self) -> Encoded<Term>,
    ) -> Encoded<()> {
        let passed_over = self.reached_without(&condition)?;
        self.reach = self.terms.all([&self.reach, &condition])?;
        let value = value(self)?;
        branches.taken.push([condition, value, mem::replace(&mut self.reach, passed_over)]);
        Ok(())
    }

    /// The branches are exhaustive, so the last needs no condition.
    fn merge(&mut self, mut branches: Branches) -> Encoded<Term> {
        self.reach = match self.cuts == branches.cuts_before {
            true => branches.reach_before,
            false => self.terms.any(branches.taken.iter().map(|[_, _, reach]| reach))?,
        };
        let [_, last, _] = branches.taken.pop().ok_or(Outside::TooLarge)?;
        let mut earlier = branches.taken.iter().rev();
        earlier.try_fold(last, |later, [condition, value, _]| {
            self.terms.choose(condition, value, &later)
        })
    }

    fn short_circuit(&mut self, operator: Operator, left: Term, right: ExprId) -> Encoded<Term> {
        let is_and = operator == Operator::And;
        let goes_on = if is_and { left.clone() } else { self.terms.not(&left)? };
        let mut branches = self.branches();
        self.branch(&mut branches, goes_on, |encoder| encoder.expr(right))?;
        let [_, right, _] = branches.taken[0].clone();
        self.branch(&mut branches, Term::bool(true), |_| Ok(right.clone()))?;
        self.merge(branches)?;
        if is_and { self.terms.all([&left, &right]) } else { self.terms.any([&left, &right]) }
    }

    fn arms(&mut self, subject: ExprId, arms: &[Arm]) -> Encoded<Term> {
        let subject = self.expr(subject)?;
        let mut branches = self.branches();
        for arm in arms {
            let mut matches = self.pattern(arm.pattern, subject.clone())?;
            if let Some(guard) = arm.guard {
                matches = self.short_circuit(Operator::And, matches, guard)?;
            }
            self.branch(&mut branches, matches, |encoder| encoder.expr(arm.body))?;
        }
        self.merge(branches)
    }

    /// Binds the pattern's names, and returns when it matches.
    fn pattern(&mut self, id: PatternId, value: Term) -> Encoded<Term> {
        let (matches, parts): (_, Vec<_>) = match &self.program.ast[id].kind {
            PatternKind::Wildcard => return Ok(Term::bool(true)),
            PatternKind::Bind(_) => {
                self.frame.locals.insert(id, value);
                return Ok(Term::bool(true));
            }
            PatternKind::Literal(literal) => {
                return self.literal(literal).and_then(|literal| self.equal(&value, &literal));
            }
            PatternKind::Nil => return self.is_empty(&value),
            PatternKind::Cons(head, tail) => {
                let is_empty = self.is_empty(&value)?;
                let (first, rest) =
                    (self.nth(&value, &Term::int(0))?, self.drop_first(&value, &Term::int(1))?);
                (self.terms.not(&is_empty)?, vec![(*head, first), (*tail, rest)])
            }
            PatternKind::Constructor(_, parts) | PatternKind::Tuple(parts) => {
                let form = self.program.facts.matched_constructor(id).map(Form::Constructor);
                self.with_variant(value.ty, form, |Self { terms, .. }, variant| {
                    let matches =
                        if form.is_some() { terms.is(&value, variant)? } else { Term::bool(true) };
                    let part = |(index, &part)| Ok((part, terms.select(&value, variant, index)?));
                    Ok((matches, parts.iter().enumerate().map(part).collect::<Encoded<_>>()?))
                })?
            }
            PatternKind::Record(fields) => {
                let parts =
                    fields.iter().map(|&(name, part)| Ok((part, self.field(&value, name)?)));
                (Term::bool(true), parts.collect::<Encoded<_>>()?)
            }
        };
        let mut conditions = vec![matches];
        for (part, value) in parts {
            conditions.push(self.nested(|encoder| encoder.pattern(part, value))?);
        }
        self.terms.all(&conditions)
    }

    /// The evaluator stops at the first index that fails; here an event at any index counts. That
    /// can only add counterexamples, and running them weeds those out.
    fn forall(
        &mut self,
        index: PatternId,
        low: ExprId,
        high: ExprId,
        body: ExprId,
    ) -> Encoded<Term> {
        let (low, high) = (self.expr(low)?, self.expr(high)?);
        if self.terms.quantifiers >= QUANTIFIERS_MAX {
            return Err(Outside::TooLarge);
        }
        let variable = Term::atom(format!("i{}", self.terms.quantifiers), Type::INT).wide();
        let range = format!("(and (<= {low} {variable}) (< {variable} {high}))");
        self.frame.locals.insert(index, variable.clone());

        let outer_reach = mem::replace(&mut self.reach, Term::bool(true));
        let mut outer_events = mem::take(&mut self.events);
        self.terms.quantifiers += 1;
        let holds = self.expr(body)?;
        let inner = self.events.kinds().map(|events| self.terms.any(&*events));
        self.terms.quantifiers -= 1;
        self.reach = outer_reach;

        let exists = |encoder: &mut Self, term: &Term| match term.is_false() {
            true => Ok(term.clone()),
            false => encoder.terms.define(
                Type::BOOL,
                format!("(exists (({variable} Int)) (and {range} {term}))"),
                &[],
            ),
        };
        for (events, inner) in outer_events.kinds().into_iter().zip(inner) {
            let at_some_index = exists(self, &inner?)?;
            events.push(self.terms.all([&self.reach, &at_some_index])?);
        }
        if let Some(too_deep) = outer_events.too_deep.last().filter(|term| !term.is_false()) {
            let within_depth = self.terms.not(too_deep)?;
            self.cut(&within_depth)?;
        }
        self.events = outer_events;
        self.terms.define(
            Type::BOOL,
            format!("(forall (({variable} Int)) (=> {range} {holds}))"),
            &[],
        )
    }
}
