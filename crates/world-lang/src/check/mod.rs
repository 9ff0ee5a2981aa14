//! Name resolution and Hindley-Milner inference. The result is a set of [`Facts`] about the tree.

mod bounds;
mod coverage;
mod declare;
mod explain;
mod infer;
mod patterns;
mod records;
pub(crate) mod types;

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use world_core::Diagnostic;

use self::{
    bounds::{Bounds, Class},
    declare::{Namespace, TypeDefinition},
    infer::Expected,
    patterns::Scope,
    records::PendingField,
    types::{Type, Types},
};
use crate::{
    limits::{NESTING_MAX, with_stack},
    load::Module,
    source::{Report, Span},
    syntax::{
        ast::{Ast, Body, ExprId, Function, FunctionId, Name, PatternId, Symbol, index},
        too_deep,
    },
};

index!(SumId, Facts.sums: Sum);
index!(ConstructorId, Facts.constructors: Constructor);

/// What checking found out. Tables that are named for nodes are indexed as the tree's are.
pub(crate) struct Facts {
    pub types: Types,
    pub sums: Vec<Sum>,
    pub constructors: Vec<Constructor>,
    /// Each record alias by its type, for messages.
    aliases: HashMap<Type, Symbol>,
    signatures: Vec<Signature>,
    expr_types: Vec<Type>,
    expr_bindings: Vec<Binding>,
    pattern_types: Vec<Type>,
    pattern_constructors: Vec<Option<ConstructorId>>,
    /// For each use of a generic name, its parameters and what they stand for there.
    pub instances: HashMap<ExprId, Vec<(Type, Type)>>,
}

pub(crate) struct Sum {
    pub module: usize,
    pub name: Symbol,
    pub params: Vec<Type>,
    constructors: Range<u32>,
}

impl Sum {
    pub fn constructors(&self) -> impl ExactSizeIterator<Item = ConstructorId> + Clone + use<> {
        self.constructors.clone().map(ConstructorId)
    }
}

pub(crate) struct Constructor {
    pub name: Symbol,
    pub sum: SumId,
    pub fields: Vec<Type>,
    /// The sum's type, or a function from the fields to it.
    ty: Type,
}

#[derive(Clone, Default)]
pub(crate) struct Signature {
    pub module: usize,
    pub type_params: Vec<Type>,
    pub params: Vec<Type>,
    pub returns: Type,
    ty: Type,
}

/// What a name in an expression refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binding {
    Local(PatternId),
    Function(FunctionId),
    Constructor(ConstructorId),
    /// Nothing: it is not a name, or its definition has an error.
    None,
}

impl Facts {
    pub fn signature(&self, function: FunctionId) -> &Signature {
        &self.signatures[function.0 as usize]
    }

    pub fn type_of(&self, expr: ExprId) -> Type {
        self.expr_types[expr.0 as usize]
    }

    pub fn binding(&self, expr: ExprId) -> Binding {
        self.expr_bindings[expr.0 as usize]
    }

    pub fn matched_type(&self, pattern: PatternId) -> Type {
        self.pattern_types[pattern.0 as usize]
    }

    pub fn matched_constructor(&self, pattern: PatternId) -> Option<ConstructorId> {
        self.pattern_constructors[pattern.0 as usize]
    }
}

/// The facts are complete only if no error is added to `report`.
pub(crate) fn check(ast: &Ast, modules: &[Module], fuel: usize, report: &mut Report) -> Facts {
    let facts = Facts {
        types: Types::new(fuel),
        sums: Vec::new(),
        constructors: Vec::new(),
        aliases: HashMap::new(),
        signatures: vec![Signature::default(); ast.functions.len()],
        expr_types: vec![Type::ERROR; ast.exprs.len()],
        expr_bindings: vec![Binding::None; ast.exprs.len()],
        pattern_types: vec![Type::ERROR; ast.patterns.len()],
        pattern_constructors: vec![None; ast.patterns.len()],
        instances: HashMap::new(),
    };
    let mut checker = Checker {
        ast,
        modules,
        report,
        facts,
        namespaces: Vec::new(),
        definitions: Vec::new(),
        bounds: Bounds::default(),
        coverage_fuel: Some(fuel),
        module: 0,
        scope: Scope::new(ast),
        type_params: HashMap::new(),
        caller: None,
        pending_fields: Vec::new(),
        matches: Vec::new(),
        level: 1,
        depth: 0,
        was_too_deep: false,
        is_out_of_fuel: false,
    };
    checker.program();
    checker.check_fuel(Span::default());
    checker.facts.types.flatten();
    checker.facts
}

struct Checker<'a> {
    ast: &'a Ast,
    modules: &'a [Module],
    report: &'a mut Report,
    facts: Facts,
    namespaces: Vec<Namespace>,
    definitions: Vec<TypeDefinition<'a>>,
    bounds: Bounds,
    /// `None` once running out has been reported.
    coverage_fuel: Option<usize>,

    // Where the checker is.
    module: usize,
    scope: Scope,
    type_params: HashMap<Symbol, Type>,
    /// The function whose effects may be used. Contracts may use none.
    caller: Option<&'a Function>,
    pending_fields: Vec<PendingField>,
    /// Matches to search for missing cases, once the types of their records are known.
    matches: Vec<coverage::Match>,
    /// How many `let` values enclose this point, from 1.
    level: u32,
    depth: usize,
    was_too_deep: bool,
    is_out_of_fuel: bool,
}

impl Checker<'_> {
    fn program(&mut self) {
        for (index, module) in self.modules.iter().enumerate() {
            self.module = index;
            self.declare_module();
            for function in module.file.functions() {
                if self.is_out_of_fuel || self.report.is_full() {
                    return;
                }
                self.function(function);
                self.check_fuel(self.ast[function].name.span);
            }
        }
        self.check_bounds();
    }

    fn function(&mut self, id: FunctionId) {
        let function = &self.ast[id];
        let Body::Expr(body) = function.body else { return };
        let signature = self.facts.signature(id);
        let names = function.type_params.iter().map(|name| name.symbol);
        self.type_params = names.zip(signature.type_params.iter().copied()).collect();
        let (params, returns) = (signature.params.clone(), signature.returns);
        self.was_too_deep = false;

        let outside = self.scope.mark();
        for ((pattern, _), ty) in function.params.iter().zip(params) {
            self.pattern(*pattern, ty, outside);
        }
        self.caller = Some(function);
        self.check(body, Expected::new(returns, "this is the function's result"));
        self.caller = None;
        let clause = Expected::new(Type::BOOL, "a contract is a condition");
        function.requires.iter().for_each(|&condition| self.check(condition, clause));
        self.pattern(function.result, returns, self.scope.mark());
        function.ensures.iter().for_each(|&condition| self.check(condition, clause));
        self.scope.restore(outside);

        self.caller = Some(function);
        self.type_params.clear();
        for row in &function.rows {
            let actual = self.infer(row.call);
            self.check(row.expected, Expected::new(actual, "this is the row's expected result"));
            self.demand(Class::Equality, actual, self.ast[row.expected].span);
        }
        self.settle_fields();
        self.check_coverage();
    }

    fn error(&mut self, diagnostic: Diagnostic) {
        // What follows from types that were cut short would only mislead.
        if self.facts.types.fuel > 0 {
            self.report.push(&self.modules[self.module].source, diagnostic);
        }
    }

    fn check_fuel(&mut self, span: Span) {
        if self.facts.types.fuel == 0 && !self.is_out_of_fuel {
            self.is_out_of_fuel = true;
            let diagnostic =
                Diagnostic::error("type-limit", "types grew beyond the limit on their size")
                    .at(span.range(), "reached here")
                    .help("give large values a sum type, and annotate the `let`s that hold them");
            self.report.push(&self.modules[self.module].source, diagnostic);
        }
    }

    /// Takes one step down the tree. Operator chains are parsed by a loop, so they are first
    /// measured here. Later passes rely on this limit.
    fn nested<T>(&mut self, span: Span, step: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth >= NESTING_MAX {
            if !std::mem::replace(&mut self.was_too_deep, true) {
                self.error(too_deep(Span { start: span.start, end: span.start + 1 }));
            }
            return None;
        }
        self.depth += 1;
        let result = with_stack(|| step(self));
        self.depth -= 1;
        Some(result)
    }

    fn variable(&mut self) -> Type {
        self.facts.types.variable(self.level)
    }

    fn refuse_repeats(&mut self, what: &str, names: impl IntoIterator<Item = Name>) {
        let mut seen = HashSet::new();
        for name in names {
            if !seen.insert(name.symbol) {
                let message = format!("the {what} `{}` appears twice", &self.ast[name.symbol]);
                self.error(Diagnostic::error("duplicate", message).at(name.span.range(), ""));
            }
        }
    }
}
