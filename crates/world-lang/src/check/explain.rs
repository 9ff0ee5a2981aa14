//! The wording of errors about names and types, and the remedy for each.

use world_core::{Diagnostic, diagnostic::nearest};

use super::{
    Binding, Checker, Facts, SumId,
    declare::{BUILT_IN_TYPES, Origin},
    infer::Expected,
    types::{Clash, Head, Layout, Node, Type},
};
use crate::{
    docs,
    source::{Span, listing},
    syntax::ast::{Ast, Name, Symbol},
};

const SHOWN_BYTES_MAX: usize = 160;

/// Suggests a known name. Comparing two is quadratic in their length, so the work is bounded.
pub(super) fn did_you_mean<'a>(
    typed: &str,
    known: impl Iterator<Item = &'a str>,
) -> Option<String> {
    const WORK_MAX: usize = 500_000;
    let alike = known.filter(|name| name.len().abs_diff(typed.len()) <= typed.len().div_ceil(3));
    // Any two letters are one slip apart.
    let name = nearest(typed, alike.take(WORK_MAX / typed.len().max(10).pow(2)))
        .filter(|_| typed.len() > 1);
    name.map(|name| format!("did you mean `{name}`?"))
}

pub(super) fn shorten(text: &mut String) {
    if text.len() > SHOWN_BYTES_MAX {
        text.truncate(text.floor_char_boundary(SHOWN_BYTES_MAX));
        text.push('…');
    }
}

impl Facts {
    /// As it would be written, with `_` for what is not known, and cut short if it is long.
    pub fn show(&self, ast: &Ast, ty: Type) -> String {
        let mut text = String::new();
        self.write(ast, ty, &mut text);
        shorten(&mut text);
        text
    }

    /// Each level writes something before it descends, so the length bounds the recursion.
    fn write(&self, ast: &Ast, ty: Type, out: &mut String) {
        let ty = self.types.resolve(ty);
        let (head, args) = match (&self.types[ty], self.aliases.get(&ty)) {
            _ if out.len() > SHOWN_BYTES_MAX => return,
            (Node::Param(Some(name)), _) | (_, Some(name)) => return out.push_str(&ast[*name]),
            (Node::Applied { head, args, .. }, _) => (*head, &args[..]),
            _ => return out.push('_'),
        };
        let list = |out: &mut String, open: &str, args: &[Type], close: &str| {
            out.push_str(open);
            for (index, &arg) in args.iter().enumerate().take(SHOWN_BYTES_MAX) {
                out.push_str(if index == 0 { "" } else { ", " });
                if let Head::Record(layout) = head {
                    out.extend([&ast[self.types[layout][index]], ": "]);
                }
                self.write(ast, arg, out);
            }
            out.push_str(close);
        };
        match head {
            Head::Tuple => list(out, "(", args, ")"),
            Head::List => list(out, "[", args, "]"),
            Head::Record(_) => list(out, "{", args, "}"),
            Head::Function => {
                let (params, returns) = args.split_at(args.len() - 1);
                list(out, "(", if params == [Type::UNIT] { &[] } else { params }, ") -> ");
                self.write(ast, returns[0], out);
            }
            Head::Sum(sum) => {
                out.push_str(&ast[self[sum].name]);
                if !args.is_empty() {
                    list(out, "[", args, "]");
                }
            }
            _ => out.push_str(
                BUILT_IN_TYPES.iter().find(|(_, t)| *t == ty).map_or("_", |(name, _)| name),
            ),
        }
    }
}

impl Checker<'_> {
    pub fn show(&self, ty: Type) -> String {
        self.facts.show(self.ast, ty)
    }

    pub fn mismatch(&mut self, expected: Expected, found: Type, clash: Clash, span: Span) {
        if self.report.is_full() {
            return;
        }
        let (wanted, got) = (self.show(expected.ty), self.show(found));
        let mut diagnostic = match clash {
            Clash::Different => {
                Diagnostic::error("type-mismatch", format!("expected `{wanted}`, found `{got}`"))
            }
            Clash::Infinite => {
                Diagnostic::error("infinite-type", "this value's type would contain itself")
            }
        };
        diagnostic.help = self.remedy(expected.ty, found).or_else(|| {
            (wanted == got && clash == Clash::Different)
                .then(|| "these are different types that are written alike".to_owned())
        });
        self.error(diagnostic.at(span.range(), expected.reason));
    }

    fn remedy(&self, expected: Type, found: Type) -> Option<String> {
        let types = &self.facts.types;
        let ((wanted, wanted_args), (got, got_args)) =
            (types.parts(expected)?, types.parts(found)?);
        let holds = |args: &[Type], ty| {
            args.first().is_some_and(|&a| types.resolve(a) == types.resolve(ty))
        };
        let sum_name = |sum: SumId| &self.ast[self.facts[sum].name];
        let help = match (wanted, got) {
            (Head::Record(a), Head::Record(b)) if a != b => {
                let only = |layout: Layout, other: Type| {
                    let fields: &[Symbol] = &types[layout];
                    let lacks = |field: &&Symbol| {
                        self.facts.types.field_index(self.ast, other, **field).is_none()
                    };
                    listing(fields.iter().filter(lacks).map(|&field| &self.ast[field]))
                };
                let parts = [("add", only(a, found)), ("remove", only(b, expected))];
                let parts = parts.iter().filter(|(_, fields)| !fields.is_empty());
                let parts: Vec<_> =
                    parts.map(|(verb, fields)| format!("{verb} {fields}")).collect();
                return Some(format!("the fields differ: {}", parts.join(", and ")));
            }
            (Head::Int, Head::Float) => {
                "nothing converts by itself: use `floatToInt(x)` or `intToFloat(n)`"
            }
            (Head::Float, Head::Int) => {
                "nothing converts by itself: write `1.0`, or use `intToFloat(n)`"
            }
            (Head::String, Head::Int | Head::Float | Head::Bool) => {
                "`show(x)` makes a string of it"
            }
            (Head::Function, Head::Function) if wanted_args.len() != got_args.len() => {
                "functions are not curried: one of two parameters is `\\a b. …`"
            }
            (Head::Function, _) => return None,
            (_, Head::Function) => "it is a function: call it with its arguments",
            (_, Head::Sum(sum)) if holds(&got_args, expected) => {
                return Some(format!("take the `{}` apart with `match`", sum_name(sum)));
            }
            (Head::Sum(sum), _) if holds(&wanted_args, found) && sum_name(sum) == "Option" => {
                "wrap it in `Some(…)`"
            }
            (Head::Sum(sum), _) if holds(&wanted_args, found) && sum_name(sum) == "Result" => {
                "wrap it in `Ok(…)`"
            }
            _ => return None,
        };
        Some(help.to_owned())
    }

    fn nearest(&self, typed: &str, is_known: impl Fn(Symbol) -> bool) -> Option<String> {
        let known =
            self.ast.names.all().filter(|(symbol, _)| is_known(*symbol)).map(|(_, text)| text);
        did_you_mean(typed, known)
    }

    /// The imports that would bring `name`, from the program's modules or the standard library.
    fn import_for(&self, name: Symbol) -> Option<String> {
        let text = &self.ast[name];
        let own = self.modules.iter().zip(&self.namespaces).filter(|(module, namespace)| {
            let origins = [
                namespace.values.get(&name).map(|entry| entry.origin),
                namespace.types.get(&name).map(|entry| entry.origin),
            ];
            !module.is_std && origins.contains(&Some(Origin::Exported))
        });
        let own = own.map(|(module, _)| module.path.as_str()).take(3);
        let paths = own.chain(docs::modules_that_export(text));
        let imports: Vec<_> = paths.map(|path| format!("`import {path} ({text})`")).collect();
        (!imports.is_empty()).then(|| format!("add {}", imports.join(" or ")))
    }

    pub fn unknown_value(&mut self, name: Symbol, span: Span) {
        if self.report.is_full() {
            return;
        }
        let text = &self.ast[name];
        let noun = if text.starts_with(char::is_uppercase) { "constructor" } else { "name" };
        let habit = match text {
            _ if self.namespaces[self.module].types.contains_key(&name) => {
                Some("that is a type; build a record as `{ a: 1 }`, and a sum by a constructor")
            }
            "return" => Some("a block's value is its last expression"),
            "for" | "while" | "loop" => Some("use recursion, or `map` and `foldl` from `std/list`"),
            "null" | "nil" => Some("use `None` from `std/option`"),
            "True" | "False" => Some("write `true` or `false`"),
            "and" | "or" => Some("write `&&` or `||`"),
            "result" => Some("`result` names the return value only inside `ensures`"),
            _ => None,
        };
        let is_known = |symbol| self.look_up(symbol).is_some_and(|found| found != Binding::None);
        let mut diagnostic = Diagnostic::error("unknown-name", format!("unknown {noun} `{text}`"));
        diagnostic.help = (habit.map(str::to_owned))
            .or_else(|| self.import_for(name))
            .or_else(|| self.nearest(text, is_known));
        self.error(diagnostic.at(span.range(), ""));
    }

    pub fn unknown_type(&mut self, name: Name) {
        if self.report.is_full() {
            return;
        }
        let text = &self.ast[name.symbol];
        let is_known = |symbol| {
            self.namespaces[self.module].types.contains_key(&symbol)
                || BUILT_IN_TYPES.iter().any(|(known, _)| *known == &self.ast[symbol])
        };
        let as_variable = || {
            let is_short = text.len() <= 2 && text.starts_with(char::is_lowercase);
            is_short.then(|| {
                format!("declare a type variable after the name, as in `func f[{text}](…)`")
            })
        };
        let built_in =
            || format!("the built-in types are {}", listing(BUILT_IN_TYPES.map(|(name, _)| name)));
        let help = (self.import_for(name.symbol).filter(|_| text.starts_with(char::is_uppercase)))
            .or_else(as_variable)
            .or_else(|| self.nearest(text, is_known))
            .unwrap_or_else(built_in);
        let diagnostic = Diagnostic::error("unknown-type", format!("unknown type `{text}`"));
        self.error(diagnostic.at(name.span.range(), "").help(help));
    }

    pub fn not_exported(&mut self, name: Name, from: usize) {
        let (module, namespace) = (&self.modules[from], &self.namespaces[from]);
        let origins = |symbol| {
            [
                namespace.values.get(&symbol).map(|e| e.origin),
                namespace.types.get(&symbol).map(|e| e.origin),
            ]
        };
        let was_reported =
            namespace.values.get(&name.symbol).is_some_and(|e| e.item == Binding::None);
        if was_reported || self.report.is_full() {
            return;
        }
        let (text, path) = (&self.ast[name.symbol], &module.path);
        let mut diagnostic =
            Diagnostic::error("not-exported", format!("`{path}` does not export `{text}`"));
        let is_std = module.is_std;
        diagnostic.help = if !is_std && origins(name.symbol).contains(&Some(Origin::Private)) {
            Some(format!("write `export` before its definition in `{path}`"))
        } else if text == "JInt" {
            Some("later releases of AILANG have it; here every number is a `JNumber`".to_owned())
        } else {
            (self.import_for(name.symbol))
                .or_else(|| {
                    self.nearest(text, |symbol| origins(symbol).contains(&Some(Origin::Exported)))
                })
                .or_else(|| is_std.then(|| format!("`world lang docs {path}` lists what it has")))
        };
        self.error(diagnostic.at(name.span.range(), ""));
    }
}
