//! Values and operations written plainly, with nothing in common with the evaluator, so that
//! generated programs have an answer to be compared with.

use std::{fmt, rc::Rc};

use world_lang::Stop;

pub type Computed = Result<Value, Stop>;

#[derive(Clone)]
pub enum Value {
    Int(i64),
    Float(f64),
    Bool(bool),
    Text(String),
    List(Vec<Value>),
    /// A tuple, a record or a constructor, as its source with `@` for each field.
    Data(&'static str, Vec<Value>),
    Function(Rc<dyn Fn(Value) -> Computed>),
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a == b,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Data(x, a), Self::Data(y, b)) => x == y && a == b,
            _ => unreachable!(),
        }
    }
}

/// Puts each part in place of the next `@`.
pub fn fill(template: &str, parts: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let mut parts = parts.into_iter().map(|part| part.to_string());
    template
        .split('@')
        .flat_map(|text| [text.to_owned(), parts.next().unwrap_or_default()])
        .collect()
}

/// As source.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(n) => write!(f, "({n})"),
            Self::Float(x) if x.is_nan() => write!(f, "(0.0 / 0.0)"),
            Self::Float(x) => write!(f, "({x:?})"),
            Self::Bool(b) => write!(f, "{b}"),
            Self::Text(text) => write!(f, "\"{}\"", text.escape_unicode()),
            Self::List(items) => write!(f, "[{}]", fill(&"@, ".repeat(items.len()), items)),
            Self::Data(template, fields) => f.write_str(&fill(template, fields)),
            Self::Function(_) => unreachable!(),
        }
    }
}

pub const SOME: &str = "Some(@)";
pub const PAIR: &str = "(@, @)";
pub const RECORD: &str = "{z: @, a: @}";
pub const NODE: &str = "Node(@, @)";

pub fn option(value: Option<Value>) -> Value {
    value.map_or(Value::Data("None", Vec::new()), |value| Value::Data(SOME, vec![value]))
}

/// The value of the source `template`, given those of its operands.
pub fn operate(template: &'static str, operands: Vec<Value>) -> Computed {
    use Value::*;
    let narrow = |n: i128| n.try_into().map(Int).or(Err(Stop::Overflow));
    let clamp = |n: &i64, len: usize| (*n).clamp(0, len as i64) as usize;
    Ok(match (template, &operands[..]) {
        ("@ / @" | "@ % @", [_, Int(0)]) => return Err(Stop::DivisionByZero),
        ("@ + @", &[Int(a), Int(b)]) => narrow(i128::from(a) + i128::from(b))?,
        ("@ - @", &[Int(a), Int(b)]) => narrow(i128::from(a) - i128::from(b))?,
        ("@ * @", &[Int(a), Int(b)]) => narrow(i128::from(a) * i128::from(b))?,
        ("@ / @", &[Int(a), Int(b)]) => narrow(i128::from(a) / i128::from(b))?,
        ("@ % @", &[Int(a), Int(b)]) => narrow(i128::from(a) % i128::from(b))?,
        ("-@", &[Int(a)]) => narrow(-i128::from(a))?,
        ("-@", [Float(x)]) => Float(-x),
        ("not @", [Bool(b)]) => Bool(!b),
        ("@ == @", [a, b]) => Bool(a == b),
        ("@ != @", [a, b]) => Bool(a != b),
        ("@ < @" | "@ >= @", [a, b]) => {
            let order = match (a, b) {
                (Int(a), Int(b)) => a.partial_cmp(b),
                (Float(a), Float(b)) => a.partial_cmp(b),
                (Text(a), Text(b)) => a.chars().partial_cmp(b.chars()),
                _ => unreachable!(),
            };
            Bool(order.is_some_and(|order| order.is_lt() == (template == "@ < @")))
        }
        ("@ ++ @", [Text(a), Text(b)]) => Text(format!("{a}{b}")),
        ("\"${@}é${@}${@}\"", [Text(a), Int(n), Bool(b)]) => Text(format!("{a}é{n}{b}")),
        ("length(@)", [Text(s)]) => Int(s.chars().count() as i64),
        ("startsWith(@, @)", [Text(s), Text(part)]) => Bool(s.starts_with(part)),
        ("endsWith(@, @)", [Text(s), Text(part)]) => Bool(s.ends_with(part)),
        ("contains(@, @)", [Text(s), Text(part)]) => Bool(s.contains(part)),
        ("find(@, @)", [Text(s), Text(part)]) => {
            Int(s.find(part).map_or(-1, |at| s[..at].chars().count() as i64))
        }
        ("substring(@, @, @)", [Text(s), Int(start), Int(end)]) => {
            Text(s.chars().take(clamp(end, s.len())).skip(clamp(start, s.len())).collect())
        }
        ("[@, @]" | "[@]", items) => List(items.to_vec()),
        ("@ :: @", [head, List(tail)]) => List([std::slice::from_ref(head), tail].concat()),
        ("@ ++ @", [List(a), List(b)]) => List([&a[..], b].concat()),
        ("size(@)", [List(items)]) => Int(items.len() as i64),
        ("take(@, @)", [Int(n), List(items)]) => List(items[..clamp(n, items.len())].to_vec()),
        ("drop(@, @)", [Int(n), List(items)]) => List(items[clamp(n, items.len())..].to_vec()),
        ("reverse(@)", [List(items)]) => List(items.iter().rev().cloned().collect()),
        ("nth(@, @)", [List(items), Int(n)]) => option(items.get(*n as usize).cloned()),
        ("_list_head(@)", [List(items)]) => items.first().ok_or(Stop::NoSuchElement)?.clone(),
        ("map(@, @)", [Function(f), List(items)]) => {
            List(items.iter().cloned().map(&**f).collect::<Result<_, _>>()?)
        }
        ("@(@)", [Function(f), argument]) => f(argument.clone())?,
        ("getOrElse(@, @)", [Data(_, held), default]) => held.first().unwrap_or(default).clone(),
        ("@.z", [Data(RECORD, fields)]) => fields[0].clone(),
        ("@.a", [Data(RECORD, fields)]) => fields[1].clone(),
        ("{@ | a: @}", [Data(RECORD, fields), a]) => {
            Data(RECORD, vec![fields[0].clone(), a.clone()])
        }
        ("second(@, @)", [_, second]) => second.clone(),
        (SOME | PAIR | RECORD | NODE, _) => Data(template, operands),
        _ => unreachable!("{template}"),
    })
}
