//! Lists, and the native functions that the solver has a theory for.

use super::{
    encode::{Encoded, Encoder, outside},
    sorts::Shape,
    terms::Term,
};
use crate::{check::types::Type, eval::natives::Native, syntax::ast::FunctionId};

impl Encoder<'_> {
    pub fn builtin(&mut self, function: FunctionId, args: &[Term], ty: Type) -> Encoded<Term> {
        let name = self.program.name_of(function);
        let zero = Term::int(0);
        match (Native::named(&self.program.module_of(function).path, name), args) {
            (Some(Native::Show), [value]) => self.show(value),
            (Some(Native::StringLength), [s]) => self.terms.apply(ty, "str.len", &[s]),
            (Some(Native::StartsWith), [s, part]) => self.terms.test("str.prefixof", &[part, s]),
            (Some(Native::EndsWith), [s, part]) => self.terms.test("str.suffixof", &[part, s]),
            (Some(Native::Contains), [s, part]) => self.terms.test("str.contains", &[s, part]),
            (Some(Native::Find), [s, part]) => {
                self.terms.apply(ty, "str.indexof", &[s, part, &zero])
            }
            (Some(Native::Substring), [s, start, end]) => self.slice(s, start, end),
            (Some(Native::ListLength), [list]) => self.length(list),
            (Some(Native::Take), [count, list]) => self.slice(list, &zero, count),
            (Some(Native::Drop), [count, list]) => self.drop_first(list, count),
            (Some(Native::Nth), [list, index]) => {
                let length = self.length(list)?;
                let in_range = format!("(and (<= 0 {index}) (< {index} {length}))");
                let in_range = self.terms.define(Type::BOOL, in_range, &[])?;
                self.demand(&in_range)?;
                self.nth(list, index)
            }
            _ => outside(format!("`{name}`")),
        }
    }

    pub fn show(&mut self, value: &Term) -> Encoded<Term> {
        let text = match value.ty {
            Type::STRING => return Ok(value.clone()),
            Type::BOOL => format!(r#"(ite {value} "true" "false")"#),
            Type::INT => format!(
                r#"(ite (< {value} 0) (str.++ "-" (str.from_int (- {value}))) (str.from_int {value}))"#
            ),
            _ => return outside("`show` of anything but an int, a bool or a string"),
        };
        self.terms.define(Type::STRING, text, &[value])
    }

    pub fn element_type(&mut self, list: Type) -> Encoded<Type> {
        match self.terms.sort(list)?.shape {
            Shape::Sequence(element) => Ok(element),
            _ => outside("the lists inside a type such as `Json`, which holds lists of itself"),
        }
    }

    pub fn list(&mut self, ty: Type, items: &[Term]) -> Encoded<Term> {
        let sort = self.terms.sort(ty)?;
        match sort.shape {
            Shape::Opaque(_) if items.is_empty() => Ok(Term::atom("0", ty)),
            _ if items.is_empty() => {
                self.terms.define(ty, format!("(as seq.empty {})", sort.name), &[])
            }
            _ => {
                let units = items.iter().map(|item| self.terms.apply(ty, "seq.unit", &[item]));
                let units: Vec<_> = units.collect::<Encoded<_>>()?;
                self.join(ty, &units)
            }
        }
    }

    pub fn is_empty(&mut self, list: &Term) -> Encoded<Term> {
        let empty = self.list(list.ty, &[])?;
        self.terms.test("=", &[list, &empty])
    }

    fn length(&mut self, list: &Term) -> Encoded<Term> {
        self.element_type(list.ty)?;
        self.terms.apply(Type::INT, "seq.len", &[list])
    }

    /// Outside the list, it is any value.
    pub fn nth(&mut self, list: &Term, index: &Term) -> Encoded<Term> {
        let ty = self.element_type(list.ty)?;
        let element = self.terms.define(ty, format!("(seq.nth {list} {index})"), &[list])?;
        self.terms.bound(element)
    }

    pub fn drop_first(&mut self, list: &Term, count: &Term) -> Encoded<Term> {
        let length = self.length(list)?;
        self.slice(list, count, &length)
    }

    /// The solver takes a length, and gives nothing for a negative start. It clamps the rest itself.
    fn slice(&mut self, whole: &Term, start: &Term, end: &Term) -> Encoded<Term> {
        if whole.ty != Type::STRING {
            self.element_type(whole.ty)?;
        }
        let start = format!("(ite (< {start} 0) 0 {start})");
        self.terms.define(
            whole.ty,
            format!("(seq.extract {whole} {start} (- {end} {start}))"),
            &[whole],
        )
    }
}
