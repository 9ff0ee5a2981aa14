//! Expressions. The type that the context expects is pushed inwards, so that an error points at
//! the branch or element that is wrong, and a lambda knows its parameters.

use world_core::{Diagnostic, prose::count};

use super::{
    Binding, Checker,
    bounds::Class,
    coverage::Match,
    types::{Head, Type},
};
use crate::{
    source::Span,
    syntax::ast::{
        Arm, ExprId, ExprKind, FunctionId, Let, Literal, Operator, PatternId, PatternKind,
        Statement, Symbol,
    },
};

#[derive(Clone, Copy)]
pub(super) struct Expected {
    pub ty: Type,
    /// Shown beside a mismatch.
    pub reason: &'static str,
}

impl Expected {
    pub fn new(ty: Type, reason: &'static str) -> Self {
        Self { ty, reason }
    }
}

const CONDITION: Expected = Expected { ty: Type::BOOL, reason: "this is used as a condition" };

pub(super) fn literal_type(literal: &Literal) -> Type {
    match literal {
        Literal::Int(_) => Type::INT,
        Literal::Float(_) => Type::FLOAT,
        Literal::Bool(_) => Type::BOOL,
        Literal::String(_) => Type::STRING,
    }
}

impl Checker<'_> {
    pub fn infer(&mut self, id: ExprId) -> Type {
        self.expr(id, None)
    }

    pub fn check(&mut self, id: ExprId, expected: Expected) {
        self.expr(id, Some(expected));
    }

    /// Returns the expected type if there is one, whether or not the expression has it.
    pub fn expr(&mut self, id: ExprId, expected: Option<Expected>) -> Type {
        let span = self.ast[id].span;
        let found = self.nested(span, |checker| checker.synthesize(id, expected));
        let found = found.unwrap_or(Type::ERROR);
        self.facts.expr_types[id.0 as usize] = found;
        let Some(expected) = expected else { return found };
        self.agree(expected, found, span);
        expected.ty
    }

    pub fn agree(&mut self, expected: Expected, found: Type, span: Span) {
        if let Err(clash) = self.facts.types.unify(expected.ty, found) {
            self.mismatch(expected, found, clash, span);
        }
    }

    fn synthesize(&mut self, id: ExprId, expected: Option<Expected>) -> Type {
        let span = self.ast[id].span;
        match &self.ast[id].kind {
            ExprKind::Literal(literal) => literal_type(literal),
            ExprKind::Interpolation(parts) => {
                parts.iter().for_each(|&part| _ = self.infer(part));
                Type::STRING
            }
            ExprKind::Name(name) => self.name(id, *name),
            ExprKind::Call(callee, args) => self.call(*callee, args, span),
            ExprKind::Field(record, name) => {
                let record = self.infer(*record);
                self.field(record, *name)
            }
            ExprKind::Not(operand) => self.expr(*operand, Some(CONDITION)),
            ExprKind::Negate(operand) => {
                let ty = self.infer(*operand);
                self.demand(Class::Arithmetic, ty, span)
            }
            ExprKind::Binary(operator, left, right) => self.binary(*operator, *left, *right, span),
            ExprKind::List(items) => {
                let known = self.expected_args(expected, Head::List, 1).map(|args| args[0]);
                let items = items.iter().copied();
                let element = self.alike(items, known, "a list's elements have one type");
                self.facts.types.apply(Head::List, [element])
            }
            ExprKind::Tuple(parts) => {
                let known = self.expected_args(expected, Head::Tuple, parts.len());
                let parts = parts.iter().enumerate();
                let types: Vec<_> =
                    parts.map(|(i, &part)| self.expr(part, known.as_ref().map(|k| k[i]))).collect();
                self.facts.types.apply(Head::Tuple, types)
            }
            ExprKind::Record(fields) => self.record(fields, expected),
            ExprKind::Update(record, fields) => self.update(*record, fields),
            ExprKind::Block(statements, last) => {
                let outside = self.scope.mark();
                statements.iter().for_each(|statement| self.statement(statement));
                let ends_in_let = self.ast[*last].span.end == span.end
                    && !statements.is_empty()
                    && matches!(&self.ast[*last].kind, ExprKind::Tuple(none) if none.is_empty());
                let reason = "a block that ends with a `let` has no value";
                let ty = self.expr(
                    *last,
                    expected.map(|e| if ends_in_let { Expected { reason, ..e } } else { e }),
                );
                self.scope.restore(outside);
                ty
            }
            ExprKind::If(condition, then, otherwise) => {
                self.check(*condition, CONDITION);
                self.alike([*then, *otherwise], expected, "both branches of an `if` have one type")
            }
            ExprKind::Match(subject, arms) => self.arms(*subject, arms, expected, span),
            ExprKind::Lambda(params, body) => self.lambda(params, *body, expected),
            ExprKind::Forall { index, low, high, body } => {
                let bound = Expected::new(Type::INT, "this is one end of a range");
                self.check(*low, bound);
                self.check(*high, bound);
                let outside = self.scope.mark();
                self.pattern(*index, Type::INT, outside);
                self.check(*body, CONDITION);
                self.scope.restore(outside);
                Type::BOOL
            }
        }
    }

    fn expected_args(
        &self,
        expected: Option<Expected>,
        head: Head,
        count: usize,
    ) -> Option<Vec<Expected>> {
        let ty = expected?.ty;
        let args = self.facts.types.args_of(ty, head, count)?;
        Some(args.iter().map(|&ty| Expected::new(ty, "")).collect())
    }

    /// Expressions that share a type: the expected one, or else that of the first.
    fn alike(
        &mut self,
        exprs: impl IntoIterator<Item = ExprId>,
        mut expected: Option<Expected>,
        reason: &'static str,
    ) -> Type {
        for expr in exprs {
            self.next_alike(expr, &mut expected, reason);
        }
        expected.map_or_else(|| self.variable(), |expected| expected.ty)
    }

    fn next_alike(&mut self, expr: ExprId, expected: &mut Option<Expected>, reason: &'static str) {
        let is_open = expected.is_none_or(|expected| self.facts.types.is_variable(expected.ty));
        let ty = self.expr(expr, *expected);
        if is_open {
            *expected = Some(Expected::new(ty, reason));
        }
    }

    fn name(&mut self, id: ExprId, name: Symbol) -> Type {
        let span = self.ast[id].span;
        let Some(binding) = self.look_up(name) else {
            self.unknown_value(name, span);
            return Type::ERROR;
        };
        self.facts.expr_bindings[id.0 as usize] = binding;
        let (params, ty) = match binding {
            Binding::Local(local) => {
                (self.scope.type_params(local), self.facts.matched_type(local))
            }
            Binding::Function(function) => {
                self.use_effects(function, span);
                let signature = self.facts.signature(function);
                (&signature.type_params[..], signature.ty)
            }
            Binding::Constructor(constructor) => {
                let constructor = &self.facts[constructor];
                (&self.facts[constructor.sum].params[..], constructor.ty)
            }
            Binding::None => return Type::ERROR,
        };
        if params.is_empty() {
            return ty;
        }
        let params = if self.facts.types.fuel > 0 { params.to_vec() } else { return Type::ERROR };
        // Each is kept until the end, in several tables.
        self.facts.types.spend(2 * params.len());
        let pairs: Vec<_> = params.into_iter().map(|p| (p, self.variable())).collect();
        let ty = self.facts.types.substitute(ty, pairs.iter().copied());
        if !matches!(binding, Binding::Constructor(_)) {
            self.note_instance(&pairs, id);
            self.facts.instances.insert(id, pairs);
        }
        ty
    }

    pub fn look_up(&self, name: Symbol) -> Option<Binding> {
        let global = || self.namespaces[self.module].values.get(&name).map(|entry| entry.item);
        self.scope.find(name).map(Binding::Local).or_else(global)
    }

    /// Naming a function counts as calling it. So function types need no effects, and yet nothing
    /// that a pure `main` can reach has any.
    fn use_effects(&mut self, callee: FunctionId, span: Span) {
        let (ast, caller) = (self.ast, self.caller);
        let declared = caller.map_or(&[][..], |caller| &caller.effects);
        let is_declared = |effect| declared.iter().any(|known| known.symbol == effect);
        let Some(effect) = ast[callee].effects.iter().find(|effect| !is_declared(effect.symbol))
        else {
            return;
        };
        let (callee, effect) = (&ast[ast[callee].name.symbol], &ast[effect.symbol]);
        let diagnostic = match caller {
            Some(caller) => {
                let name = &ast[caller.name.symbol];
                let message = format!(
                    "`{callee}` has the effect `{effect}`, which `{name}` does not declare"
                );
                Diagnostic::error("effect", message)
                    .help(format!("add `! {{{effect}}}` after the return type of `{name}`"))
            }
            None => {
                Diagnostic::error("effect", format!("a contract cannot use the effect `{effect}`"))
            }
        };
        self.error(diagnostic.at(span.range(), ""));
    }

    fn call(&mut self, callee: ExprId, args: &[ExprId], span: Span) -> Type {
        let function = self.infer(callee);
        if self.facts.types.is_variable(function) {
            let parts: Vec<_> = (0..=args.len()).map(|_| self.variable()).collect();
            let shape = self.facts.types.apply(Head::Function, parts);
            self.agree(Expected::new(shape, ""), function, span);
        }
        let parts = self.facts.types.args_of(function, Head::Function, args.len() + 1);
        let Some(parts) = parts else {
            self.bad_call(callee, function, args, span);
            if matches!(self.facts.types.head(function), Some(Head::Function | Head::Error)) {
                args.iter().for_each(|&arg| self.check(arg, Expected::new(Type::ERROR, "")));
            }
            return Type::ERROR;
        };
        let reason = match parts[..] {
            [Type::UNIT, _] => "the function takes no arguments",
            _ => "this argument has the wrong type",
        };
        // Lambdas go last, when the other arguments have said what their parameters are.
        for lambdas in [false, true] {
            for (&arg, &param) in args.iter().zip(&*parts) {
                if matches!(self.ast[arg].kind, ExprKind::Lambda(..)) == lambdas {
                    self.check(arg, Expected::new(param, reason));
                }
            }
        }
        parts[args.len()]
    }

    fn bad_call(&mut self, callee: ExprId, function: Type, args: &[ExprId], span: Span) {
        let name = match self.ast[callee].kind {
            ExprKind::Name(name) => format!("`{}`", &self.ast[name]),
            _ => "this".to_owned(),
        };
        let shown = self.show(function);
        let diagnostic = match self.facts.types.parts(function) {
            Some((Head::Error, _)) => return,
            Some((Head::Function, parts)) => {
                let takes =
                    if parts[..parts.len() - 1] == [Type::UNIT] { 0 } else { parts.len() - 1 };
                let is_empty =
                    matches!(&self.ast[args[0]].kind, ExprKind::Tuple(none) if none.is_empty());
                let given = if is_empty && args.len() == 1 { 0 } else { args.len() };
                let message = format!("{name} takes {}, not {given}", count(takes, "argument"));
                Diagnostic::error("arity", message).help(format!("its type is `{shown}`"))
            }
            _ => {
                let message = format!("{name} has type `{shown}`, and cannot be called");
                let diagnostic = Diagnostic::error("not-a-function", message);
                let between = self.ast[callee].span.end as usize..span.end as usize;
                let after = &self.modules[self.module].source.text()[between];
                match after.split('(').next().is_some_and(|gap| gap.contains('\n')) {
                    true => {
                        diagnostic.help("a statement that begins with `(` needs a `;` before it")
                    }
                    false => diagnostic,
                }
            }
        };
        self.error(diagnostic.at(span.range(), ""));
    }

    fn binary(&mut self, operator: Operator, left: ExprId, right: ExprId, span: Span) -> Type {
        use Operator::*;
        let class = match operator {
            Or | And => return self.alike([left, right], Some(CONDITION), ""),
            Cons => {
                let head = self.infer(left);
                let list = self.facts.types.apply(Head::List, [head]);
                let reason = "`::` needs a list of what is on its left";
                return self.expr(right, Some(Expected::new(list, reason)));
            }
            Equal | NotEqual => Class::Equality,
            Less | LessEqual | Greater | GreaterEqual => Class::Order,
            Join => Class::Join,
            Add | Subtract | Multiply | Divide | Remainder => Class::Arithmetic,
        };
        let left = self.infer(left);
        let ty = self.demand(class, left, span);
        self.check(right, Expected::new(ty, "both sides of an operator have one type"));
        if matches!(class, Class::Equality | Class::Order) { Type::BOOL } else { ty }
    }

    fn statement(&mut self, statement: &Statement) {
        let expr = match statement {
            Statement::Let(binding) => return self.binding(binding),
            Statement::Expr(expr) => *expr,
        };
        let ty = self.infer(expr);
        let ty = self.facts.types.find(ty);
        if ![Type::UNIT, Type::ERROR].contains(&ty) && !self.facts.types.is_variable(ty) {
            let diagnostic = Diagnostic::warning("unused-value", "this value is thrown away")
                .at(self.ast[expr].span.range(), "")
                .help("a block's value is its last expression; write `let _ = …` if this is meant");
            self.error(diagnostic);
        }
    }

    fn binding(&mut self, &Let { pattern, annotation, value, recursive }: &Let) {
        let written = annotation.map(|written| self.read_type(written));
        let mut expected = written.map(|ty| Expected::new(ty, "the `let` says otherwise"));
        self.level += 1;
        if recursive {
            let own = Expected::new(self.variable(), "its recursive calls say otherwise");
            self.pattern(pattern, expected.get_or_insert(own).ty, self.scope.mark());
        }
        let ty = self.expr(value, expected);
        self.level -= 1;
        if let PatternKind::Bind(_) = self.ast[pattern].kind {
            let params = self.facts.types.generalize(ty, self.level);
            self.scope.make_generic(pattern, params);
        } else {
            // Its variables now belong to the enclosing scope, where no inner `let` may take them.
            let outer = self.variable();
            self.agree(Expected::new(outer, ""), ty, self.ast[value].span);
        }
        if self.pattern(pattern, ty, self.scope.mark()) {
            let span = self.ast[pattern].span;
            self.matches.push(Match {
                span,
                patterns: vec![pattern],
                is_let: true,
                has_guards: false,
            });
        }
    }

    fn arms(
        &mut self,
        subject: ExprId,
        arms: &[Arm],
        mut expected: Option<Expected>,
        span: Span,
    ) -> Type {
        let subject_type = self.infer(subject);
        let (mut are_sound, mut is_settled) = (true, false);
        for arm in arms {
            let outside = self.scope.mark();
            are_sound &= self.pattern(arm.pattern, subject_type, outside);
            if is_settled {
                let diagnostic =
                    Diagnostic::warning("unreachable-arm", "this arm is never reached")
                        .at(self.ast[arm.pattern].span.range(), "")
                        .help("an earlier `_` or lower-case name matches every value");
                self.error(diagnostic);
            }
            match arm.guard {
                Some(guard) => self.check(guard, CONDITION),
                None => {
                    let kind = &self.ast[arm.pattern].kind;
                    is_settled |= matches!(kind, PatternKind::Wildcard | PatternKind::Bind(_));
                }
            }
            self.next_alike(arm.body, &mut expected, "all arms of a `match` have one type");
            self.scope.restore(outside);
        }
        if are_sound {
            self.matches.push(Match {
                span: span.to(self.ast[subject].span),
                patterns: arms
                    .iter()
                    .filter(|arm| arm.guard.is_none())
                    .map(|a| a.pattern)
                    .collect(),
                is_let: false,
                has_guards: arms.iter().any(|arm| arm.guard.is_some()),
            });
        }
        self.alike([], expected, "")
    }

    fn lambda(&mut self, params: &[PatternId], body: ExprId, expected: Option<Expected>) -> Type {
        let known = self.expected_args(expected, Head::Function, params.len() + 1);
        let outside = self.scope.mark();
        let mut types = Vec::new();
        for (index, &param) in params.iter().enumerate() {
            let ty = known.as_ref().map_or_else(|| self.variable(), |known| known[index].ty);
            self.pattern(param, ty, outside);
            types.push(ty);
        }
        let returns =
            known.map(|known| Expected::new(known[params.len()].ty, "this is the lambda's result"));
        let returns = self.expr(body, returns);
        self.scope.restore(outside);
        self.function_type(&types, returns)
    }
}
