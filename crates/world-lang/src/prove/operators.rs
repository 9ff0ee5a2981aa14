//! Literals and operators, with exactly the evaluator's meaning.

use super::{
    encode::{Encoded, Encoder, Outside, outside},
    sorts::{INFINITY_KEY, Shape, float_key},
    terms::{Term, fits},
};
use crate::{
    check::types::Type,
    limits::with_stack,
    syntax::ast::{Literal, Operator},
};

/// The solver's characters end at U+2FFFF. Keeping literals a plane short of that leaves it
/// characters above them all, to stand for the ones that it lacks.
const CHARACTER_MAX: char = '\u{1ffff}';

impl Encoder<'_> {
    pub fn literal(&mut self, literal: &Literal) -> Encoded<Term> {
        let text = match literal {
            Literal::Int(value) => return Ok(Term::int(*value)),
            Literal::Bool(value) => return Ok(Term::bool(*value)),
            Literal::Float(value) => {
                return Ok(Term::atom(Term::int(float_key(*value)).text(), Type::FLOAT));
            }
            Literal::String(text) => text,
        };
        let mut quoted = String::from('"');
        for character in text.chars() {
            match character {
                _ if character > CHARACTER_MAX => {
                    return outside("a character above U+1FFFF in a literal");
                }
                ' '..='~' if !matches!(character, '"' | '\\') => quoted.push(character),
                _ => quoted.extend(character.escape_unicode()),
            }
        }
        self.terms.define(Type::STRING, quoted + "\"", &[])
    }

    pub fn negate(&mut self, operand: &Term) -> Encoded<Term> {
        let negated = self.terms.apply(operand.ty, "-", &[operand])?;
        if operand.ty == Type::INT { self.checked(negated) } else { Ok(negated) }
    }

    fn checked(&mut self, result: Term) -> Encoded<Term> {
        let fits = self.terms.define(Type::BOOL, fits(&result), &[])?;
        self.may_overflow(&fits)?;
        Ok(result.wide())
    }

    pub fn binary(&mut self, operator: Operator, a: &Term, b: &Term) -> Encoded<Term> {
        use Operator::*;
        let function = match operator {
            And => return self.terms.all([a, b]),
            Or => return self.terms.any([a, b]),
            Equal => return self.equal(a, b),
            NotEqual => return self.equal(a, b).and_then(|equal| self.terms.not(&equal)),
            Less => return self.order("<", a, b),
            LessEqual => return self.order("<=", a, b),
            Greater => return self.order("<", b, a),
            GreaterEqual => return self.order("<=", b, a),
            Cons => {
                let head = self.list(b.ty, std::slice::from_ref(a))?;
                return self.join(b.ty, &[head, b.clone()]);
            }
            Join => return self.join(a.ty, &[a.clone(), b.clone()]),
            _ if a.ty != Type::INT => return outside("float arithmetic"),
            Add => "+",
            Subtract => "-",
            Multiply => "*",
            Divide => {
                return self.truncating("div", a, b).and_then(|quotient| self.checked(quotient));
            }
            Remainder => return self.truncating("mod", a, b),
        };
        let result = self.terms.apply(Type::INT, function, &[a, b])?;
        self.checked(result)
    }

    /// SMT-LIB divides as Euclid did, which agrees with truncation if the dividend is not negative.
    fn truncating(&mut self, function: &str, a: &Term, b: &Term) -> Encoded<Term> {
        let is_not_zero = self.terms.test("distinct", &[b, &Term::int(0)])?;
        self.demand(&is_not_zero)?;
        let text = format!("(ite (>= {a} 0) ({function} {a} {b}) (- ({function} (- {a}) {b})))");
        Ok(self.terms.define(Type::INT, text, &[])?.wide())
    }

    /// The order of UTF-8 bytes is that of code points, which the solver uses.
    fn order(&mut self, relation: &str, a: &Term, b: &Term) -> Encoded<Term> {
        let text = match a.ty {
            Type::STRING => format!("(str.{relation} {a} {b})"),
            Type::FLOAT => {
                let is_number = |x| format!("(<= (- {INFINITY_KEY}) {x} {INFINITY_KEY})");
                format!("(and {} {} ({relation} {a} {b}))", is_number(a), is_number(b))
            }
            _ => format!("({relation} {a} {b})"),
        };
        self.terms.define(Type::BOOL, text, &[])
    }

    pub fn equal(&mut self, a: &Term, b: &Term) -> Encoded<Term> {
        let sort = self.terms.sort(a.ty)?;
        let variants = match &sort.shape {
            _ if !sort.holds_float => return self.terms.test("=", &[a, b]),
            Shape::Float => return self.order("=", a, b),
            Shape::Data(variants) if !sort.is_recursive => variants,
            Shape::Sequence(_) | Shape::Opaque(_) if [a, b].contains(&&self.list(a.ty, &[])?) => {
                return self.terms.test("=", &[a, b]);
            }
            _ => return outside("`==` on a list or a recursive type that holds floats"),
        };
        let mut cases = Vec::new();
        for variant in variants {
            let mut conditions = vec![self.terms.is(a, variant)?, self.terms.is(b, variant)?];
            for field in 0..variant.fields.len() {
                let (a, b) =
                    (self.terms.select(a, variant, field)?, self.terms.select(b, variant, field)?);
                conditions.push(with_stack(|| self.equal(&a, &b))?);
            }
            cases.push(self.terms.all(&conditions)?);
        }
        self.terms.any(&cases)
    }

    /// Of strings or of lists.
    pub fn join(&mut self, ty: Type, parts: &[Term]) -> Encoded<Term> {
        if ty != Type::STRING {
            self.element_type(ty)?;
        }
        match parts {
            [] => Err(Outside::TooLarge),
            [only] => Ok(only.clone()),
            _ => Ok(self.terms.apply(ty, "seq.++", &parts.iter().collect::<Vec<_>>())?.wide()),
        }
    }
}
