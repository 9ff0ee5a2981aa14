//! Patterns, and the local names that they bind.

use std::collections::HashMap;

use world_core::{Diagnostic, prose::count};

use super::{
    Binding, Checker,
    infer::{Expected, literal_type},
    types::{Head, Type},
};
use crate::{
    source::Span,
    syntax::ast::{Ast, Name, PatternId, PatternKind, Symbol},
};

pub(super) struct Scope {
    /// By symbol: the innermost local of that name, and the mark at which it was bound.
    visible: Vec<Option<(PatternId, usize)>>,
    hidden: Vec<(Symbol, Option<(PatternId, usize)>)>,
    type_params: HashMap<PatternId, Vec<Type>>,
}

impl Scope {
    pub fn new(ast: &Ast) -> Self {
        let visible = vec![None; ast.names.all().len()];
        Self { visible, hidden: Vec::new(), type_params: HashMap::new() }
    }

    pub fn mark(&self) -> usize {
        self.hidden.len()
    }

    /// Forgets the names bound since `mark`.
    pub fn restore(&mut self, mark: usize) {
        for (name, earlier) in self.hidden.drain(mark..).rev() {
            self.visible[name.0 as usize] = earlier;
        }
    }

    pub fn find(&self, name: Symbol) -> Option<PatternId> {
        self.visible[name.0 as usize].map(|(local, _)| local)
    }

    /// Returns the mark of the name that it hides.
    fn bind(&mut self, name: Symbol, local: PatternId) -> Option<usize> {
        let mark = self.mark();
        let earlier = self.visible[name.0 as usize].replace((local, mark));
        self.hidden.push((name, earlier));
        earlier.map(|(_, mark)| mark)
    }

    pub fn make_generic(&mut self, local: PatternId, params: Vec<Type>) {
        if !params.is_empty() {
            self.type_params.insert(local, params);
        }
    }

    pub fn type_params(&self, local: PatternId) -> &[Type] {
        self.type_params.get(&local).map_or(&[], Vec::as_slice)
    }
}

impl Checker<'_> {
    /// Binds the pattern's names, none of which may repeat one bound since `group`. Returns whether
    /// it is sound enough to be searched for missing cases.
    pub fn pattern(&mut self, id: PatternId, ty: Type, group: usize) -> bool {
        self.facts.pattern_types[id.0 as usize] = ty;
        let span = self.ast[id].span;
        self.nested(span, |checker| checker.pattern_parts(id, ty, group)).unwrap_or(false)
    }

    fn pattern_parts(&mut self, id: PatternId, ty: Type, group: usize) -> bool {
        let span = self.ast[id].span;
        let (parts, types) = match &self.ast[id].kind {
            PatternKind::Wildcard => return true,
            PatternKind::Bind(name) => {
                if self.scope.bind(*name, id).is_some_and(|mark| mark >= group) {
                    let message = format!("`{}` is bound twice", &self.ast[*name]);
                    self.error(Diagnostic::error("duplicate", message).at(span.range(), ""));
                }
                return true;
            }
            PatternKind::Literal(literal) => return self.fits(ty, literal_type(literal), span),
            PatternKind::Constructor(name, fields) => {
                (fields.clone(), self.constructor_fields(id, *name, fields.len(), ty))
            }
            PatternKind::Tuple(parts) => {
                (parts.clone(), self.take_apart(ty, Head::Tuple, parts.len(), span))
            }
            PatternKind::Nil => return self.take_apart(ty, Head::List, 1, span).is_some(),
            PatternKind::Cons(head, tail) => {
                let element = self.take_apart(ty, Head::List, 1, span);
                (vec![*head, *tail], element.map(|element| vec![element[0], ty]))
            }
            PatternKind::Record(fields) => {
                self.refuse_repeats("field", fields.iter().map(|(name, _)| *name));
                let types = fields.iter().map(|(name, _)| self.field(ty, *name)).collect();
                (fields.iter().map(|(_, pattern)| *pattern).collect(), Some(types))
            }
        };
        let mut is_sound = types.is_some();
        for (index, part) in parts.into_iter().enumerate() {
            let ty = types.as_ref().map_or(Type::ERROR, |types| types[index]);
            is_sound &= self.pattern(part, ty, group);
        }
        is_sound
    }

    fn fits(&mut self, subject: Type, pattern: Type, span: Span) -> bool {
        let errors = self.report.error_count();
        self.agree(Expected::new(subject, "this pattern is for another type"), pattern, span);
        self.report.error_count() == errors && self.facts.types.find(subject) != Type::ERROR
    }

    fn take_apart(&mut self, ty: Type, head: Head, count: usize, span: Span) -> Option<Vec<Type>> {
        if let Some(args) = self.facts.types.args_of(ty, head, count) {
            return Some(args.to_vec());
        }
        let args: Vec<_> = (0..count).map(|_| self.variable()).collect();
        let shape = self.facts.types.apply(head, args.iter().copied());
        self.fits(ty, shape, span).then_some(args)
    }

    fn constructor_fields(
        &mut self,
        id: PatternId,
        name: Name,
        given: usize,
        ty: Type,
    ) -> Option<Vec<Type>> {
        let span = self.ast[id].span;
        let constructor = match self.look_up(name.symbol) {
            Some(Binding::Constructor(constructor)) => constructor,
            Some(_) => return None,
            None => {
                self.unknown_value(name.symbol, name.span);
                return None;
            }
        };
        self.facts.pattern_constructors[id.0 as usize] = Some(constructor);
        let (sum, arity) = (self.facts[constructor].sum, self.facts[constructor].fields.len());
        if given != arity {
            let message =
                format!("`{}` has {}, not {given}", &self.ast[name.symbol], count(arity, "field"));
            let diagnostic = Diagnostic::error("arity", message).at(span.range(), "");
            self.error(diagnostic.help("write one pattern for each, or `_` to ignore it"));
            return None;
        }
        if !self.facts.types.spend(self.facts[sum].params.len()) {
            return None;
        }
        let params = self.facts[sum].params.clone();
        let args = self.take_apart(ty, Head::Sum(sum), params.len(), span)?;
        let pairs = params.into_iter().zip(args);
        Some(
            self.facts
                .types
                .substitute_all(&self.facts.constructors[constructor.0 as usize].fields, pairs),
        )
    }
}
