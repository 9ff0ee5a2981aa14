//! Types, as a graph of shared nodes with union-find variables.
//!
//! A few lines of source can make a type of exponential size. So nodes are shared, a walk visits
//! each once, and all work draws on one supply of fuel. When that runs out every operation returns
//! at once with a harmless answer, and the checker reports the limit.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::SumId;
use crate::{
    limits::{NESTING_MAX, with_stack},
    syntax::ast::{Ast, Symbol, index},
};

index!(Type, Types.nodes: Node);
index!(Layout, Types.layouts: Arc<[Symbol]>);

impl Type {
    /// Stands where a mistake was reported, and agrees with everything, so that none is repeated.
    pub const ERROR: Self = Self(0);
    pub const INT: Self = Self(1);
    pub const FLOAT: Self = Self(2);
    pub const BOOL: Self = Self(3);
    pub const STRING: Self = Self(4);
    pub const BYTES: Self = Self(5);
    pub const UNIT: Self = Self(6);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Head {
    Error,
    Int,
    Float,
    Bool,
    String,
    Bytes,
    Tuple,
    List,
    /// The last argument is what it returns.
    Function,
    /// The layout holds the field names in alphabetical order; the arguments are their types.
    Record(Layout),
    Sum(SumId),
}

#[derive(Clone)]
pub(crate) enum Node {
    /// Not known yet. The level is that of the outermost `let` that can see it.
    Variable {
        level: u32,
    },
    Link(Type),
    /// The `a` of a generic definition: declared with a name, or generalized from a variable.
    Param(Option<Symbol>),
    /// The flags describe the node when it was made, and let walks skip what cannot matter.
    Applied {
        head: Head,
        args: Arc<[Type]>,
        has_variables: bool,
        has_params: bool,
    },
}

#[derive(Clone)]
pub(crate) struct Types {
    nodes: Vec<Node>,
    /// Types without variables are made once, so equal ones are usually the same node.
    interned: HashMap<(Head, Arc<[Type]>), Type>,
    layouts: Vec<Arc<[Symbol]>>,
    layout_ids: HashMap<Arc<[Symbol]>, Layout>,
    pub fuel: usize,
}

impl Types {
    pub fn new(fuel: usize) -> Self {
        let mut types = Self {
            nodes: Vec::new(),
            interned: HashMap::new(),
            layouts: Vec::new(),
            layout_ids: HashMap::new(),
            fuel,
        };
        use Head::*;
        for head in [Error, Int, Float, Bool, String, Bytes, Tuple] {
            types.apply(head, []);
        }
        types
    }

    /// Whether there was fuel enough.
    pub fn spend(&mut self, amount: usize) -> bool {
        self.fuel = self.fuel.saturating_sub(amount);
        self.fuel > 0
    }

    fn may_descend(&mut self, depth: usize, width: usize) -> bool {
        self.spend(if depth > NESTING_MAX { usize::MAX } else { 1 + width })
    }

    fn add(&mut self, node: Node) -> Type {
        self.nodes.push(node);
        Type(self.nodes.len() as u32 - 1)
    }

    fn set(&mut self, ty: Type, node: Node) {
        self.nodes[ty.0 as usize] = node;
    }

    pub fn variable(&mut self, level: u32) -> Type {
        self.add(Node::Variable { level })
    }

    pub fn param(&mut self, name: Symbol) -> Type {
        self.add(Node::Param(Some(name)))
    }

    pub fn apply(&mut self, head: Head, args: impl IntoIterator<Item = Type>) -> Type {
        let args: Arc<[Type]> = args.into_iter().map(|arg| self.find(arg)).collect();
        let has_variables = args.iter().any(|&arg| self.contents(arg).0);
        let has_params = args.iter().any(|&arg| self.contents(arg).1);
        let node = Node::Applied { head, args: Arc::clone(&args), has_variables, has_params };
        if has_variables {
            return self.add(node);
        }
        let next = Type(self.nodes.len() as u32);
        let ty = *self.interned.entry((head, args)).or_insert(next);
        if ty == next { self.add(node) } else { ty }
    }

    /// Whether it may hold variables, and whether parameters.
    fn contents(&self, ty: Type) -> (bool, bool) {
        match self[ty] {
            Node::Variable { .. } | Node::Link(_) => (true, false),
            Node::Param(_) => (false, true),
            Node::Applied { has_variables, has_params, .. } => (has_variables, has_params),
        }
    }

    pub fn layout(&mut self, fields: Arc<[Symbol]>) -> Layout {
        *self.layout_ids.entry(Arc::clone(&fields)).or_insert_with(|| {
            self.layouts.push(fields);
            Layout(self.layouts.len() as u32 - 1)
        })
    }

    pub fn resolve(&self, mut ty: Type) -> Type {
        while let Node::Link(next) = self[ty] {
            ty = next;
        }
        ty
    }

    /// As [`Self::resolve`], and shortens the path for next time.
    pub fn find(&mut self, mut ty: Type) -> Type {
        let root = self.resolve(ty);
        while let Node::Link(next) = self[ty] {
            self.set(ty, Node::Link(root));
            ty = next;
        }
        root
    }

    /// Shortens every path, for readers that cannot.
    pub fn flatten(&mut self) {
        for index in 0..self.nodes.len() {
            self.find(Type(index as u32));
        }
    }

    /// `None` for a variable or a parameter.
    pub fn parts(&self, ty: Type) -> Option<(Head, Arc<[Type]>)> {
        match &self[self.resolve(ty)] {
            Node::Applied { head, args, .. } => Some((*head, Arc::clone(args))),
            _ => None,
        }
    }

    pub fn head(&self, ty: Type) -> Option<Head> {
        match self[self.resolve(ty)] {
            Node::Applied { head, .. } => Some(head),
            _ => None,
        }
    }

    /// The arguments of `ty`, if it is known to have this head and this many.
    pub fn args_of(&self, ty: Type, head: Head, count: usize) -> Option<Arc<[Type]>> {
        self.parts(ty).filter(|(h, args)| *h == head && args.len() == count).map(|(_, args)| args)
    }

    pub fn layout_of(&self, record: Type) -> Option<Layout> {
        match self.head(record)? {
            Head::Record(layout) => Some(layout),
            _ => None,
        }
    }

    /// Where a field is in a record of this type.
    pub fn field_index(&self, ast: &Ast, record: Type, field: Symbol) -> Option<usize> {
        self[self.layout_of(record)?].binary_search_by_key(&&ast[field], |&other| &ast[other]).ok()
    }

    pub fn is_variable(&self, ty: Type) -> bool {
        matches!(self[self.resolve(ty)], Node::Variable { .. })
    }

    /// Each variable in `ty` once, with its level.
    pub fn variables(&mut self, ty: Type) -> Vec<(Type, u32)> {
        let ty = self.find(ty);
        match self[ty] {
            Node::Variable { level } => return vec![(ty, level)],
            Node::Applied { has_variables: true, .. } => {}
            _ => return Vec::new(),
        }
        let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![ty]);
        while let Some(ty) = pending.pop()
            && self.spend(1)
        {
            let ty = self.find(ty);
            match &self[ty] {
                Node::Variable { level } if seen.insert(ty) => found.push((ty, *level)),
                Node::Applied { args, has_variables: true, .. } if seen.insert(ty) => {
                    pending.extend(args.iter().rev());
                }
                _ => {}
            }
        }
        found
    }

    /// Keeps every `let` from generalizing the variables in `ty`.
    pub fn pin(&mut self, ty: Type) {
        for (variable, _) in self.variables(ty) {
            self.set(variable, Node::Variable { level: 0 });
        }
    }

    /// Turns the variables that nothing at `level` can see into parameters, and returns them.
    pub fn generalize(&mut self, ty: Type, level: u32) -> Vec<Type> {
        let local = self.variables(ty).into_iter().filter(|(_, inner)| *inner > level);
        let params: Vec<_> = local.map(|(variable, _)| variable).collect();
        params.iter().for_each(|&param| self.set(param, Node::Param(None)));
        params
    }

    pub fn substitute(&mut self, ty: Type, pairs: impl IntoIterator<Item = (Type, Type)>) -> Type {
        self.substitute_all(&[ty], pairs)[0]
    }

    pub fn substitute_all(
        &mut self,
        types: &[Type],
        pairs: impl IntoIterator<Item = (Type, Type)>,
    ) -> Vec<Type> {
        let mut copies: HashMap<_, _> = pairs.into_iter().collect();
        if copies.is_empty() {
            return types.to_vec();
        }
        self.spend(copies.len());
        types.iter().map(|&ty| self.copy(ty, &mut copies, &|leaf| leaf, 0)).collect()
    }

    /// Rebuilds `ty` with the nodes in `copies` replaced, and other leaves put through `leaf`.
    pub fn copy(
        &mut self,
        ty: Type,
        copies: &mut HashMap<Type, Type>,
        leaf: &dyn Fn(Type) -> Type,
        depth: usize,
    ) -> Type {
        let ty = self.find(ty);
        if self.contents(ty) == (false, false) {
            return ty;
        }
        if let Some(&copy) = copies.get(&ty) {
            return copy;
        }
        let Some((head, args)) = self.parts(ty) else { return leaf(ty) };
        if !self.may_descend(depth, args.len()) {
            return Type::ERROR;
        }
        let args: Vec<_> = with_stack(|| {
            args.iter().map(|&arg| self.copy(arg, copies, leaf, depth + 1)).collect()
        });
        let copy = self.apply(head, args);
        copies.insert(ty, copy);
        copy
    }

    pub fn unify(&mut self, a: Type, b: Type) -> Result<(), Clash> {
        self.unify_at(a, b, 0).map(drop)
    }

    /// Returns whether the two are now truly equal, rather than excused by an error.
    fn unify_at(&mut self, a: Type, b: Type, depth: usize) -> Result<bool, Clash> {
        let (a, b) = (self.find(a), self.find(b));
        match (&self[a], &self[b]) {
            _ if a == b => return Ok(true),
            (&Node::Variable { level }, _) => return self.bind(a, level, b),
            (_, &Node::Variable { level }) => return self.bind(b, level, a),
            _ if a == Type::ERROR || b == Type::ERROR => return Ok(false),
            _ => {}
        }
        let (head, left) = self.parts(a).ok_or(Clash::Different)?;
        let right = self.args_of(b, head, left.len()).ok_or(Clash::Different)?;
        if !self.may_descend(depth, left.len()) {
            return Ok(false);
        }
        let mut are_equal = true;
        for (&left, &right) in left.iter().zip(&*right) {
            are_equal &= with_stack(|| self.unify_at(left, right, depth + 1))?;
        }
        // Joining them means that a shared part is compared once, not once for each way to it.
        match (self.contents(a).0, self.contents(b).0) {
            (true, _) if are_equal => self.set(a, Node::Link(b)),
            (_, true) if are_equal => self.set(b, Node::Link(a)),
            _ => {}
        }
        Ok(are_equal)
    }

    fn bind(&mut self, variable: Type, level: u32, ty: Type) -> Result<bool, Clash> {
        for (inner, inner_level) in self.variables(ty) {
            if inner == variable {
                return Err(Clash::Infinite);
            }
            self.set(inner, Node::Variable { level: level.min(inner_level) });
        }
        // Without fuel the search above was cut short, and a link could close a loop.
        let has_fuel = self.fuel > 0;
        self.set(variable, Node::Link(if has_fuel { ty } else { Type::ERROR }));
        Ok(has_fuel)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clash {
    Different,
    /// A type would have to contain itself.
    Infinite,
}
