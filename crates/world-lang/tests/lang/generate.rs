//! Makes random well-typed expressions, each as source and as a closure that computes its value.

use std::{fmt, rc::Rc};

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};

use crate::model::{Computed, NODE, PAIR, RECORD, SOME, Value, fill, operate, option};

/// What generated code may use.
pub const DECLARATIONS: &str = "
type Chain = End | Node(int, Chain)
func second[a, b](x: a, y: b) -> b = y
";

#[derive(Clone, PartialEq)]
pub enum Type {
    Int,
    Float,
    Bool,
    Text,
    Chain,
    List(Rc<Type>),
    Option(Rc<Type>),
    Pair(Rc<[Type; 2]>),
    Record(Rc<[Type; 2]>),
    Function(Rc<[Type; 2]>),
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Self::Int => "int".to_owned(),
            Self::Float => "float".to_owned(),
            Self::Bool => "bool".to_owned(),
            Self::Text => "string".to_owned(),
            Self::Chain => "Chain".to_owned(),
            Self::List(element) => format!("[{element}]"),
            Self::Option(held) => format!("Option[{held}]"),
            Self::Pair(parts) => fill(PAIR, &**parts),
            Self::Record(fields) => fill(RECORD, &**fields),
            Self::Function(parts) => fill("((@) -> @)", &**parts),
        })
    }
}

/// Takes the values of `v0`, `v1`, and so on.
type Compute = dyn Fn(&[Value]) -> Computed;
/// Whether a value matches. It adds what the pattern binds to the scope.
type Test = dyn Fn(&Value, &mut Vec<Value>) -> bool;

#[derive(Clone)]
pub struct Expr {
    pub text: String,
    pub compute: Rc<Compute>,
}

impl Expr {
    fn new(text: String, compute: impl Fn(&[Value]) -> Computed + 'static) -> Self {
        Self { text: format!("({text})"), compute: Rc::new(compute) }
    }

    fn holds(&self, scope: &[Value]) -> Result<bool, world_lang::Stop> {
        Ok((self.compute)(scope)? == Value::Bool(true))
    }
}

struct Pattern {
    text: String,
    matches: Box<Test>,
}

pub struct Generator {
    rng: TestRng,
    /// The types of `v0`, `v1`, and so on.
    pub scope: Vec<Type>,
    /// Whether to keep to what proofs can follow.
    is_provable: bool,
    /// Counts expressions down to one that is made of any type, in place of the right one.
    pub mistake_in: Option<usize>,
}

impl Generator {
    pub fn new(seed: [u8; 32], is_provable: bool) -> Self {
        Self {
            rng: TestRng::from_seed(RngAlgorithm::ChaCha, &seed),
            scope: Vec::new(),
            is_provable,
            mistake_in: None,
        }
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.rng.next_u32() as usize % count
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Never a function.
    pub fn ty(&mut self, depth: usize) -> Type {
        match self.below(if depth == 0 { 7 } else { 13 }) {
            0..3 => Type::Int,
            3 | 4 => Type::Text,
            5 => Type::Bool,
            6 => self.pick(&[Type::Float, Type::Chain]),
            7 | 8 => Type::List(self.ty(depth - 1).into()),
            9 | 10 => Type::Option(self.ty(depth - 1).into()),
            11 => Type::Pair([self.ty(depth - 1), self.ty(depth - 1)].into()),
            _ => Type::Record([self.ty(depth - 1), self.ty(depth - 1)].into()),
        }
    }

    /// Any input: negative, extreme and far from ASCII.
    pub fn input(&mut self, ty: &Type) -> Value {
        self.value(ty, false)
    }

    /// One that a proof can hold, if it `is_literal`.
    pub fn value(&mut self, ty: &Type, is_literal: bool) -> Value {
        let hard = usize::from(!(is_literal && self.is_provable));
        match ty {
            Type::Int if self.below(5) > 0 => Value::Int(self.below(12) as i64 - 5),
            Type::Int => {
                Value::Int(self.pick(&[i64::MIN, i64::MIN + 1, i64::MAX - 1, i64::MAX, 1 << 32]))
            }
            Type::Float => {
                Value::Float(self.pick(&[0.0, -0.0, 0.5, -2.0, f64::MAX, f64::NAN][..5 + hard]))
            }
            Type::Bool => Value::Bool(self.below(2) == 0),
            Type::Text => {
                let pieces = [
                    "a",
                    "a",
                    "b",
                    "/",
                    "é",
                    "😀",
                    "\u{ffff}",
                    "\"",
                    "\\u{61}",
                    "\0",
                    "\u{10ffff}",
                ];
                Value::Text((0..self.below(4)).map(|_| self.pick(&pieces[..10 + hard])).collect())
            }
            Type::Chain if self.below(2) == 0 => Value::Data("End", Vec::new()),
            Type::Chain => Value::Data(
                NODE,
                vec![self.value(&Type::Int, is_literal), self.value(ty, is_literal)],
            ),
            Type::List(element) => {
                Value::List((0..self.below(4)).map(|_| self.value(element, is_literal)).collect())
            }
            Type::Option(held) => option((self.below(3) > 0).then(|| self.value(held, is_literal))),
            Type::Pair(parts) | Type::Record(parts) => {
                let template = if matches!(ty, Type::Pair(_)) { PAIR } else { RECORD };
                Value::Data(
                    template,
                    parts.iter().map(|part| self.value(part, is_literal)).collect(),
                )
            }
            Type::Function(_) => unreachable!(),
        }
    }

    pub fn expr(&mut self, ty: &Type, depth: usize) -> Expr {
        let is_mistaken = self.mistake_in == Some(0);
        self.mistake_in = self.mistake_in.and_then(|count| count.checked_sub(1));
        let ty = &if is_mistaken { self.ty(1) } else { ty.clone() };
        let locals: Vec<_> =
            (0..self.scope.len()).filter(|&index| self.scope[index] == *ty).collect();
        if (depth == 0 || self.below(6) == 0) && !locals.is_empty() && self.below(5) > 0 {
            let index = self.pick(&locals);
            return Expr::new(format!("v{index}"), move |scope| Ok(scope[index].clone()));
        }
        if let Type::Function(parts) = ty {
            return self.lambda(parts, depth.saturating_sub(1));
        }
        let Some(depth) = depth.checked_sub(1) else {
            let value = self.value(ty, true);
            // An annotation, since `[]` or `None` alone may leave a record's type unknown.
            let text = format!("{{ let typed: {ty} = {value}; typed }}");
            let text = if text.contains(['[', 'N']) { text } else { value.to_string() };
            return Expr::new(text, move |_| Ok(value.clone()));
        };
        match self.below(12) {
            0 => self.conditional(ty, depth),
            1 => self.binding(ty, depth),
            2 | 3 => self.arms(ty, depth),
            4 if *ty == Type::Bool => self.forall(depth),
            5 | 6 if *ty == Type::Bool => self.connective(depth),
            _ => self.operation(ty, depth),
        }
    }

    pub fn operation(&mut self, ty: &Type, depth: usize) -> Expr {
        use Type::*;
        let other = if self.scope.is_empty() || self.below(2) == 0 {
            self.ty(1)
        } else {
            self.data_in_scope()
        };
        let list = |element: &Type| List(element.clone().into());
        let function = |result: &Type| Function([other.clone(), result.clone()].into());
        let ordered = self.pick(&[Int, Int, Text, Float]);
        let mut forms = match ty {
            _ if self.below(4) == 0 => vec![
                ("getOrElse(@, @)", vec![Option(ty.clone().into()), ty.clone()]),
                ("@.z", vec![Record([ty.clone(), other.clone()].into())]),
                ("@.a", vec![Record([other.clone(), ty.clone()].into())]),
                ("second(@, @)", vec![other.clone(), ty.clone()]),
                ("_list_head(@)", vec![list(ty)]),
                ("@(@)", vec![function(ty), other.clone()]),
            ],
            Int => (["@ + @", "@ - @", "@ * @", "@ / @", "@ % @"]
                .map(|form| (form, vec![Int, Int]))
                .into_iter())
            .chain([("-@", vec![Int]), ("length(@)", vec![Text]), ("find(@, @)", vec![Text, Text])])
            .chain([("size(@)", vec![list(&other)])])
            .collect(),
            Bool => (["startsWith(@, @)", "endsWith(@, @)", "contains(@, @)"]
                .map(|f| (f, vec![Text, Text]))
                .into_iter())
            .chain(["@ == @", "@ != @"].map(|form| (form, vec![other.clone(); 2])))
            .chain(["@ < @", "@ >= @"].map(|form| (form, vec![ordered.clone(); 2])))
            .chain([("not @", vec![Bool])])
            .collect(),
            Float => vec![("-@", vec![Float])],
            Text => vec![
                ("@ ++ @", vec![Text, Text]),
                ("substring(@, @, @)", vec![Text, Int, Int]),
                ("\"${@}é${@}${@}\"", vec![Text, Int, Bool]),
            ],
            Chain => vec![(NODE, vec![Int, Chain])],
            List(element) => vec![
                ("[@]", vec![(**element).clone()]),
                ("[@, @]", vec![(**element).clone(); 2]),
                ("@ :: @", vec![(**element).clone(), ty.clone()]),
                ("@ ++ @", vec![ty.clone(); 2]),
                ("take(@, @)", vec![Int, ty.clone()]),
                ("drop(@, @)", vec![Int, ty.clone()]),
                ("reverse(@)", vec![ty.clone()]),
                ("map(@, @)", vec![function(element), list(&other)]),
            ],
            Option(held) => {
                vec![(SOME, vec![(**held).clone()]), ("nth(@, @)", vec![list(held), Int])]
            }
            Pair(parts) => vec![(PAIR, parts.to_vec())],
            Record(fields) => {
                vec![(RECORD, fields.to_vec()), ("{@ | a: @}", vec![ty.clone(), fields[1].clone()])]
            }
            Function(_) => unreachable!(),
        };
        forms.retain(|(form, _)| {
            !(self.is_provable && ["@(@)", "map(@, @)", "reverse(@)"].contains(form))
        });
        let (template, types) = self.pick(&forms);
        let operands: Vec<_> = types.iter().map(|ty| self.expr(ty, depth)).collect();
        Expr::new(fill(template, operands.iter().map(|operand| &operand.text)), move |scope| {
            operate(
                template,
                operands
                    .iter()
                    .map(|operand| (operand.compute)(scope))
                    .collect::<Result<_, _>>()?,
            )
        })
    }

    fn data_in_scope(&mut self) -> Type {
        match self.pick(&self.scope.clone()) {
            Type::Function(_) => Type::Int,
            data => data,
        }
    }

    /// With one more local in scope. Returns that local's name too.
    fn under(&mut self, local: &Type, ty: &Type, depth: usize) -> (String, Expr) {
        self.scope.push(local.clone());
        let inner = self.expr(ty, depth);
        self.scope.pop();
        (format!("v{}", self.scope.len()), inner)
    }

    fn lambda(&mut self, [param, result]: &[Type; 2], depth: usize) -> Expr {
        let (name, body) = self.under(param, result, depth);
        Expr::new(format!("\\{name}. {{ let _: {param} = {name}; {} }}", body.text), move |scope| {
            let (scope, body) = (scope.to_vec(), body.clone());
            Ok(Value::Function(Rc::new(move |argument| (body.compute)(&with(&scope, argument)))))
        })
    }

    fn binding(&mut self, ty: &Type, depth: usize) -> Expr {
        let is_function = !self.is_provable && self.below(3) == 0;
        let local =
            if is_function { Type::Function([self.ty(0), ty.clone()].into()) } else { self.ty(1) };
        let value = self.expr(&local, depth);
        let (name, body) = self.under(&local, ty, depth);
        let text = fill(
            self.pick(&["let @ = @ in @", "{ let @ = @; @ }"]),
            [&name, &value.text, &body.text],
        );
        Expr::new(text, move |scope| (body.compute)(&with(scope, (value.compute)(scope)?)))
    }

    fn conditional(&mut self, ty: &Type, depth: usize) -> Expr {
        let [test, then, otherwise] = [&Type::Bool, ty, ty].map(|ty| self.expr(ty, depth));
        Expr::new(
            format!("if {} then {} else {}", test.text, then.text, otherwise.text),
            move |scope| (if test.holds(scope)? { &then } else { &otherwise }.compute)(scope),
        )
    }

    fn connective(&mut self, depth: usize) -> Expr {
        let [left, right] = [(); 2].map(|()| self.expr(&Type::Bool, depth));
        let is_or = self.below(2) == 0;
        Expr::new(
            format!("{} {} {}", left.text, if is_or { "||" } else { "&&" }, right.text),
            move |scope| {
                if left.holds(scope)? == is_or {
                    Ok(Value::Bool(is_or))
                } else {
                    (right.compute)(scope)
                }
            },
        )
    }

    fn forall(&mut self, depth: usize) -> Expr {
        let high = self.below(4) as i64 - 1;
        let (name, body) = self.under(&Type::Int, &Type::Bool, depth);
        Expr::new(format!("forall {name}: -1..{high} => {}", body.text), move |scope| {
            let mut results = (-1..high).map(|index| body.holds(&with(scope, Value::Int(index))));
            results.find(|result| *result != Ok(true)).unwrap_or(Ok(true)).map(Value::Bool)
        })
    }

    fn arms(&mut self, ty: &Type, depth: usize) -> Expr {
        let subject_type = if self.scope.is_empty() || self.below(2) == 0 {
            self.ty(2)
        } else {
            self.data_in_scope()
        };
        let subject = self.expr(&subject_type, depth);
        let (outside, mut arms, mut text) = (self.scope.len(), Vec::new(), String::new());
        for _ in 0..=self.below(2) {
            let pattern = self.pattern(&subject_type, 3);
            let guard = (self.below(4) == 0).then(|| self.expr(&Type::Bool, depth));
            let body = self.expr(ty, depth);
            let guard_text = guard.as_ref().map_or_default(|guard| format!("if {}", guard.text));
            text += &format!("{} {guard_text} => {}, ", pattern.text, body.text);
            arms.push((pattern, guard, body));
            self.scope.truncate(outside);
        }
        let otherwise = self.expr(ty, depth);
        Expr::new(
            format!("match {} {{ {text}_ => {} }}", subject.text, otherwise.text),
            move |scope| {
                let value = (subject.compute)(scope)?;
                for (pattern, guard, body) in &arms {
                    let mut scope = scope.to_vec();
                    if (pattern.matches)(&value, &mut scope)
                        && guard.as_ref().map_or(Ok(true), |g| g.holds(&scope))?
                    {
                        return (body.compute)(&scope);
                    }
                }
                (otherwise.compute)(scope)
            },
        )
    }

    fn pattern(&mut self, ty: &Type, depth: usize) -> Pattern {
        let (template, parts) = match ty {
            _ if depth == 0 || self.below(1 + depth) == 0 => {
                self.scope.push(ty.clone());
                let matches = |value: &Value, scope: &mut Vec<Value>| {
                    scope.push(value.clone());
                    true
                };
                return Pattern {
                    text: format!("v{}", self.scope.len() - 1),
                    matches: Box::new(matches),
                };
            }
            Type::Float => return self.pattern(ty, 0),
            Type::List(element) if self.below(3) > 0 => {
                ("(@ :: @)", vec![(**element).clone(), ty.clone()])
            }
            Type::Option(held) if self.below(3) > 0 => (SOME, vec![(**held).clone()]),
            Type::Chain => (NODE, vec![Type::Int, Type::Chain]),
            Type::Pair(parts) => (PAIR, parts.to_vec()),
            Type::Record(fields) => (RECORD, fields.to_vec()),
            _ => {
                let literal = match ty {
                    Type::List(_) => Value::List(Vec::new()),
                    Type::Option(_) => option(None),
                    _ => self.value(ty, true),
                };
                return Pattern {
                    text: literal.to_string(),
                    matches: Box::new(move |value, _| *value == literal),
                };
            }
        };
        let parts: Vec<_> = parts.iter().map(|ty| self.pattern(ty, depth - 1)).collect();
        let text = fill(template, parts.iter().map(|part| &part.text));
        let matches = move |value: &Value, scope: &mut Vec<Value>| {
            let fields = match value {
                Value::List(items) if !items.is_empty() => {
                    vec![items[0].clone(), Value::List(items[1..].to_vec())]
                }
                Value::Data(found, fields) if *found == template => fields.clone(),
                _ => return false,
            };
            parts.iter().zip(&fields).all(|(part, field)| (part.matches)(field, scope))
        };
        Pattern { text, matches: Box::new(matches) }
    }
}

pub fn with(scope: &[Value], value: Value) -> Vec<Value> {
    [scope, &[value]].concat()
}
