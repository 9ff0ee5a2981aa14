//! The solver's sort for each type. The types here are ground: equal ones are the same [`Type`].

use std::{
    collections::{BTreeSet, HashMap},
    fmt::Write,
    rc::Rc,
};

use super::encode::{Encoded, Outside};
use crate::{
    check::{
        ConstructorId, Facts,
        types::{Head, Layout, Type, Types},
    },
    limits::with_stack,
};

/// Types that one proof may meet. A generic type can unfold for ever.
const TYPES_MAX: usize = 500;

pub(super) enum Shape {
    Int,
    Bool,
    String,
    /// An integer that is ordered as the float is: see [`float_key`].
    Float,
    Sequence(Type),
    /// An integer that stands for a value which is passed along and compared, and never opened.
    /// That is bytes, a function, or a list of the type that holds it, as in `Json`: Z3 gives
    /// wrong models for a datatype that is recursive through a sequence. Zero is the empty list.
    Opaque(Head),
    Data(Vec<Variant>),
}

pub(super) struct Variant {
    pub form: Form,
    pub name: String,
    pub fields: Vec<Type>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Tuple,
    Record(Layout),
    Constructor(ConstructorId),
}

impl Variant {
    pub fn selector(&self, field: usize) -> String {
        format!("{}_{field}", self.name)
    }
}

/// Keys beyond this, either way, are NaN.
pub(super) const INFINITY_KEY: i64 = f64::INFINITY.to_bits() as i64;

/// Floats are only compared in a proof, and their bits are ordered as their sizes are.
pub(super) fn float_key(x: f64) -> i64 {
    let size = x.abs().to_bits() as i64;
    if x < 0.0 { -size } else { size }
}

pub(super) struct Sort {
    pub name: String,
    pub shape: Shape,
    /// `==` is not the solver's `=` if there is a float inside, since NaN differs from itself.
    pub holds_float: bool,
    pub holds_function: bool,
    pub is_recursive: bool,
}

/// The types of the fields of each variant, or of a list's element.
type Parts = Rc<[(Form, Vec<Type>)]>;

#[derive(Default)]
pub(super) struct Sorts {
    declared: HashMap<Type, Rc<Sort>>,

    parts: HashMap<Type, Parts>,
    inner: HashMap<Type, Rc<BTreeSet<Type>>>,
    datatypes: usize,
    pub declarations: String,
}

impl Sorts {
    pub fn get(&self, ty: Type) -> Option<&Sort> {
        self.declared.get(&ty).map(Rc::as_ref)
    }

    /// Declares it, after the sorts that it needs and together with those that need it in turn.
    pub fn declare(&mut self, facts: &Facts, types: &mut Types, ty: Type) -> Encoded<Rc<Sort>> {
        if let Some(sort) = self.declared.get(&ty) {
            return Ok(Rc::clone(sort));
        }
        let inner = self.inner(facts, types, ty)?;
        let mut group = vec![ty];
        for &other in inner.iter().filter(|&&other| other != ty) {
            if self.inner(facts, types, other)?.contains(&ty) {
                group.push(other);
            } else {
                with_stack(|| self.declare(facts, types, other))?;
            }
        }
        let has = |head| inner.iter().chain([&ty]).any(|&other| types.head(other) == Some(head));
        let (holds_float, holds_function) = (has(Head::Float), has(Head::Function));
        let is_recursive = inner.contains(&ty);
        for &member in &group {
            let (name, shape) = self.shape(types, member, is_recursive)?;
            let sort = Sort { name, shape, holds_float, holds_function, is_recursive };
            self.declared.insert(member, Rc::new(sort));
        }
        self.write_datatypes(&group);
        Ok(Rc::clone(&self.declared[&ty]))
    }

    fn shape(&mut self, types: &Types, ty: Type, is_recursive: bool) -> Encoded<(String, Shape)> {
        let (head, args) = types.parts(ty).ok_or(Outside::TooLarge)?;
        let (name, shape) = match head {
            Head::Error => return Err(Outside::TooLarge),
            Head::Int => ("Int", Shape::Int),
            Head::Float => ("Int", Shape::Float),
            Head::Bool => ("Bool", Shape::Bool),
            Head::String => ("String", Shape::String),
            Head::List if !is_recursive => {
                return Ok((
                    format!("(Seq {})", self.declared[&args[0]].name),
                    Shape::Sequence(args[0]),
                ));
            }
            Head::List | Head::Bytes | Head::Function => ("Int", Shape::Opaque(head)),
            Head::Tuple | Head::Record(_) | Head::Sum(_) => {
                self.datatypes += 1;
                let number = self.datatypes;
                let variants =
                    self.parts[&ty].iter().enumerate().map(|(index, (form, fields))| Variant {
                        form: *form,
                        name: format!("c{number}_{index}"),
                        fields: fields.clone(),
                    });
                return Ok((format!("T{number}"), Shape::Data(variants.collect())));
            }
        };
        Ok((name.to_owned(), shape))
    }

    fn write_datatypes(&mut self, group: &[Type]) {
        let (mut names, mut bodies) = (String::new(), String::new());
        for sort in group.iter().map(|member| &self.declared[member]) {
            let Shape::Data(variants) = &sort.shape else { continue };
            let _ = write!(names, "({} 0)", sort.name);
            bodies.push('(');
            for variant in variants {
                let _ = write!(bodies, "({}", variant.name);
                for (index, field) in variant.fields.iter().enumerate() {
                    let _ = write!(
                        bodies,
                        " ({} {})",
                        variant.selector(index),
                        self.declared[field].name
                    );
                }
                bodies.push(')');
            }
            bodies.push(')');
        }
        if !names.is_empty() {
            let _ = writeln!(self.declarations, "(declare-datatypes ({names}) ({bodies}))");
        }
    }

    /// Every type that a value of `ty` can hold, at any depth.
    fn inner(&mut self, facts: &Facts, types: &mut Types, ty: Type) -> Encoded<Rc<BTreeSet<Type>>> {
        if let Some(inner) = self.inner.get(&ty) {
            return Ok(Rc::clone(inner));
        }
        let (mut inner, mut pending) = (BTreeSet::new(), vec![ty]);
        while let Some(next) = pending.pop() {
            for (_, fields) in &*self.parts(facts, types, next)? {
                if !types.spend(1 + fields.len()) {
                    return Err(Outside::TooLarge);
                }
                pending.extend(fields.iter().filter(|&&field| inner.insert(field)));
            }
        }
        Ok(Rc::clone(self.inner.entry(ty).or_insert(Rc::new(inner))))
    }

    fn parts(&mut self, facts: &Facts, types: &mut Types, ty: Type) -> Encoded<Parts> {
        if let Some(parts) = self.parts.get(&ty) {
            return Ok(Rc::clone(parts));
        }
        let (head, args) =
            types.parts(ty).filter(|_| self.parts.len() < TYPES_MAX).ok_or(Outside::TooLarge)?;
        let parts = match head {
            Head::List | Head::Tuple => vec![(Form::Tuple, args.to_vec())],
            Head::Record(layout) => vec![(Form::Record(layout), args.to_vec())],
            Head::Sum(sum) => {
                let variants = facts[sum].constructors().map(|id| {
                    let pairs = facts[sum].params.iter().copied().zip(args.iter().copied());
                    let fields =
                        (types.fuel > 0).then(|| types.substitute_all(&facts[id].fields, pairs));
                    Ok((Form::Constructor(id), fields.ok_or(Outside::TooLarge)?))
                });
                variants.collect::<Encoded<_>>()?
            }
            _ => Vec::new(),
        };
        Ok(Rc::clone(self.parts.entry(ty).or_insert(parts.into())))
    }
}
