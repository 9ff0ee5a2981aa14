//! Overloaded operators. Each demands something of its operands' type. A demand on a type
//! parameter passes to every type that the parameter is given, so generic code needs no written
//! bounds, and a function still never reaches `==`.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use world_core::Diagnostic;

use super::{
    Checker,
    types::{Head, Node, Type},
};
use crate::{
    source::Span,
    syntax::ast::{ExprId, ExprKind},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Equality,
    Order,
    Arithmetic,
    Join,
}

impl Class {
    fn admits(self, head: Head) -> bool {
        match self {
            _ if head == Head::Error => true,
            Self::Equality => head != Head::Function,
            Self::Order => matches!(head, Head::Int | Head::Float | Head::String),
            Self::Arithmetic => matches!(head, Head::Int | Head::Float),
            Self::Join => matches!(head, Head::List | Head::String),
        }
    }
}

#[derive(Clone, Copy)]
struct Site {
    ty: Type,
    module: usize,
    span: Span,
    /// The name of the generic function that is used here, if the demand comes from inside it.
    generic: Option<ExprId>,
}

#[derive(Default)]
pub(super) struct Bounds {
    demands: Vec<(Class, Site)>,
    /// The types that each parameter is given.
    instances: HashMap<Type, Vec<Site>>,
    met: HashSet<(Class, Type)>,
}

impl Checker<'_> {
    /// Returns `ty`, or the error type if it is already clear that `ty` will not do.
    pub fn demand(&mut self, class: Class, ty: Type, span: Span) -> Type {
        let site = Site { ty, module: self.module, span, generic: None };
        match self.facts.types.parts(ty) {
            Some((head, _)) if !class.admits(head) => {
                self.refuse(class, site);
                return Type::ERROR;
            }
            Some((head, args)) if args.is_empty() && !matches!(head, Head::Sum(_)) => {}
            _ => self.bounds.demands.push((class, site)),
        }
        ty
    }

    pub fn note_instance(&mut self, pairs: &[(Type, Type)], name: ExprId) {
        for &(param, ty) in pairs {
            let site =
                Site { ty, module: self.module, span: self.ast[name].span, generic: Some(name) };
            self.bounds.instances.entry(param).or_default().push(site);
        }
    }

    /// Runs when every body has been inferred, since functions may come in any order.
    pub fn check_bounds(&mut self) {
        let mut demands = mem::take(&mut self.bounds.demands);
        while let Some((class, site)) = demands.pop()
            && !self.report.is_full()
        {
            self.module = site.module;
            let Some(reached) = self.walk(class, site.ty) else {
                self.refuse(class, site);
                continue;
            };
            for ty in reached {
                self.bounds.met.insert((class, ty));
                let instances = self.bounds.instances.get(&ty).into_iter().flatten();
                demands.extend(instances.map(|&site| (class, site)));
            }
            self.check_fuel(site.span);
        }
    }

    /// The types that must meet the demand for `ty` to, or `None` if one of them cannot.
    fn walk(&mut self, class: Class, ty: Type) -> Option<Vec<Type>> {
        let (mut reached, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![ty]);
        while let Some(ty) = pending.pop()
            && self.facts.types.spend(1)
        {
            let ty = self.facts.types.find(ty);
            if self.bounds.met.contains(&(class, ty)) || !seen.insert(ty) {
                continue;
            }
            reached.push(ty);
            let Node::Applied { head, args, .. } = &self.facts.types[ty] else { continue };
            if !class.admits(*head) {
                return None;
            }
            if class == Class::Equality {
                pending.extend(args.iter());
                if let Head::Sum(sum) = *head {
                    let constructors = self.facts[sum].constructors();
                    let work = constructors.len();
                    pending.extend(constructors.flat_map(|id| &self.facts[id].fields));
                    self.facts.types.spend(work);
                }
            }
        }
        Some(reached)
    }

    fn refuse(&mut self, class: Class, site: Site) {
        let shown = self.show(site.ty);
        let is_text = self.facts.types.head(site.ty).is_some_and(|head| Class::Join.admits(head));
        let (verb, help) = match class {
            Class::Equality => ("compare", "no value that holds a function can be compared"),
            Class::Order => ("order", "only `int`, `float` and `string` have an order"),
            Class::Arithmetic if is_text => ("do arithmetic on", "join strings or lists with `++`"),
            Class::Arithmetic => ("do arithmetic on", "it needs `int` or `float`"),
            Class::Join => ("use `++` on", "it joins strings or lists; `\"${x}\"` shows any value"),
        };
        let label = match site.generic.map(|name| &self.ast[name].kind) {
            Some(ExprKind::Name(name)) => format!("`{}` would have to", &self.ast[*name]),
            _ => String::new(),
        };
        let diagnostic = Diagnostic::error("operator", format!("cannot {verb} `{shown}`"));
        self.error(diagnostic.at(site.span.range(), label).help(help));
    }
}
