//! Builds a module's namespace from its imports and declarations, and reads written types.

use std::{collections::HashMap, mem};

use world_core::{Diagnostic, prose::count};

use super::{
    Binding, Checker, Constructor, ConstructorId, Signature, Sum, SumId,
    types::{Head, Type},
};
use crate::{
    load::IMPLICIT_MODULES,
    source::Span,
    syntax::ast::{FunctionId, Import, Name, Symbol, TypeBody, TypeDecl, TypeExprId, TypeKind},
};

pub(super) const BUILT_IN_TYPES: [(&str, Type); 5] = [
    ("int", Type::INT),
    ("float", Type::FLOAT),
    ("bool", Type::BOOL),
    ("string", Type::STRING),
    ("bytes", Type::BYTES),
];

#[derive(Default)]
pub(super) struct Namespace {
    pub values: HashMap<Symbol, Entry<Binding>>,
    /// Indexes into the definitions, or `None` for one that has an error.
    pub types: HashMap<Symbol, Entry<Option<usize>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<T> {
    pub item: T,
    pub origin: Origin,
    span: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// Gives way to any other.
    Implicit,
    Imported,
    Private,
    Exported,
}

pub(super) struct TypeDefinition<'a> {
    declaration: &'a TypeDecl,
    params: Vec<Type>,
    body: Expansion,
}

#[derive(Clone, Copy)]
enum Expansion {
    Waiting(TypeExprId),
    Underway,
    Done(Type),
}

fn own(exported: bool) -> Origin {
    if exported { Origin::Exported } else { Origin::Private }
}

impl<'a> Checker<'a> {
    pub fn declare_module(&mut self) {
        self.namespaces.push(Namespace::default());
        let module = &self.modules[self.module];
        self.implicit_names();
        for (import, from) in module.file.imports.iter().zip(&module.imports) {
            self.import(import, *from);
        }
        let namespace = &mut self.namespaces[self.module];
        for &symbol in &module.file.broken {
            let (origin, span) = (Origin::Implicit, Span::default());
            namespace.values.entry(symbol).or_insert(Entry { item: Binding::None, origin, span });
            namespace.types.entry(symbol).or_insert(Entry { item: None, origin, span });
        }
        self.declare_types(&module.file.types);
        for function in module.file.functions() {
            self.declare_function(function);
        }
    }

    /// The prelude, and for a module that exports `main`, `Option`, `Result` and `println` too.
    fn implicit_names(&mut self) {
        let ast = self.ast;
        let mut functions = self.modules[self.module].file.functions().map(|id| &ast[id]);
        let has_main = functions.any(|f| f.exported && &ast[f.name.symbol] == "main");
        let (earlier, current) = self.namespaces.split_at_mut(self.module);
        let lenders =
            self.modules.iter().zip(earlier).take(if has_main { IMPLICIT_MODULES } else { 1 });
        for (index, (module, namespace)) in lenders.enumerate() {
            let functions = module.file.functions().map(|id| ast[id].name.symbol);
            let functions = functions.filter(|&name| index == 0 || &ast[name] == "println");
            let types = module.file.types.iter().map(|declaration| declaration.name.symbol);
            let constructors =
                module.file.types.iter().flat_map(|declaration| match &declaration.body {
                    TypeBody::Sum(constructors) => &constructors[..],
                    _ => &[],
                });
            let origin = Origin::Implicit;
            for name in functions.chain(constructors.map(|(name, _)| name.symbol)) {
                current[0].values.insert(name, Entry { origin, ..namespace.values[&name] });
            }
            for name in types {
                current[0].types.insert(name, Entry { origin, ..namespace.types[&name] });
            }
        }
    }

    fn import(&mut self, import: &Import, from: Option<usize>) {
        fn exported<T: Copy>(table: &HashMap<Symbol, Entry<T>>, name: Name) -> Option<T> {
            table.get(&name.symbol).filter(|entry| entry.origin == Origin::Exported).map(|e| e.item)
        }
        for &(name, local) in &import.items {
            let namespace = from.map(|from| &self.namespaces[from]);
            let value = namespace.and_then(|namespace| exported(&namespace.values, name));
            let ty = namespace.and_then(|namespace| exported(&namespace.types, name));
            if let Some(value) = value {
                self.define_value(local, value, Origin::Imported);
            }
            if let Some(ty) = ty {
                self.define_type(local, ty, Origin::Imported);
            }
            if value.is_none() && ty.is_none() {
                if let Some(from) = from {
                    self.not_exported(name, from);
                }
                self.define_value(local, Binding::None, Origin::Implicit);
                self.define_type(local, None, Origin::Implicit);
            }
        }
    }

    fn define_value(&mut self, name: Name, item: Binding, origin: Origin) {
        let table = &mut self.namespaces[self.module].values;
        if let Some(clash) = define(table, name, &self.ast[name.symbol], item, origin) {
            self.error(clash);
        }
    }

    fn define_type(&mut self, name: Name, item: Option<usize>, origin: Origin) {
        let table = &mut self.namespaces[self.module].types;
        if let Some(clash) = define(table, name, &self.ast[name.symbol], item, origin) {
            self.error(clash);
        }
    }

    /// Names first, then what each name is, then constructors: so types may come in any order.
    fn declare_types(&mut self, declarations: &'a [TypeDecl]) {
        let first = self.definitions.len();
        for declaration in declarations {
            let params = self.new_params(&declaration.params);
            let index = Some(self.definitions.len());
            self.define_type(declaration.name, index, own(declaration.exported));
            self.definitions.push(TypeDefinition {
                declaration,
                params,
                body: Expansion::Underway,
            });
        }
        let mut sums = Vec::new();
        for (index, declaration) in (first..).zip(declarations) {
            let constructors = match &declaration.body {
                TypeBody::Sum(all) => {
                    all.iter().map(|(name, fields)| (*name, &fields[..])).collect()
                }
                TypeBody::Word(word, _) if !self.names_other_type(*word, declaration) => {
                    vec![(*word, &[][..])]
                }
                TypeBody::Alias(body) | TypeBody::Word(_, body) => {
                    self.definitions[index].body = Expansion::Waiting(*body);
                    continue;
                }
            };
            let (id, params) =
                (SumId(self.facts.sums.len() as u32), &self.definitions[index].params);
            let ty = self.facts.types.apply(Head::Sum(id), params.iter().copied());
            let name = declaration.name.symbol;
            self.facts.sums.push(Sum {
                module: self.module,
                name,
                params: params.clone(),
                constructors: 0..0,
            });
            self.definitions[index].body = Expansion::Done(ty);
            sums.push((index, id, ty, constructors));
        }
        for (index, declaration) in (first..).zip(declarations) {
            self.was_too_deep = false;
            self.expand(index, declaration.name);
            self.check_fuel(declaration.name.span);
        }
        for (index, sum, ty, constructors) in sums {
            self.enter_definition(index);
            let origin = own(self.definitions[index].declaration.exported);
            let first = self.facts.constructors.len() as u32;
            for (name, fields) in constructors {
                let fields: Vec<_> = fields.iter().map(|&field| self.read_type(field)).collect();
                let ty = if fields.is_empty() { ty } else { self.function_type(&fields, ty) };
                let id = ConstructorId(self.facts.constructors.len() as u32);
                self.facts.constructors.push(Constructor { name: name.symbol, sum, fields, ty });
                self.define_value(name, Binding::Constructor(id), origin);
                self.check_fuel(name.span);
            }
            self.facts.sums[sum.0 as usize].constructors =
                first..self.facts.constructors.len() as u32;
        }
    }

    /// `type Id = String` counts, so that it gets the hint that it deserves.
    fn names_other_type(&self, word: Name, declaration: &TypeDecl) -> bool {
        let text = &self.ast[word.symbol];
        word.symbol != declaration.name.symbol
            && (self.namespaces[self.module].types.contains_key(&word.symbol)
                || BUILT_IN_TYPES.iter().any(|(name, _)| name.eq_ignore_ascii_case(text)))
    }

    fn new_params(&mut self, names: &[Name]) -> Vec<Type> {
        self.refuse_repeats("type variable", names.iter().copied());
        names.iter().map(|name| self.facts.types.param(name.symbol)).collect()
    }

    /// Puts a definition's type variables in scope, and returns those that were.
    fn enter_definition(&mut self, index: usize) -> HashMap<Symbol, Type> {
        let TypeDefinition { declaration, params, .. } = &self.definitions[index];
        let names = declaration.params.iter().map(|name| name.symbol);
        mem::replace(&mut self.type_params, names.zip(params.iter().copied()).collect())
    }

    fn expand(&mut self, index: usize, mention: Name) -> Type {
        let written = match self.definitions[index].body {
            Expansion::Done(ty) => return ty,
            Expansion::Waiting(written) => written,
            Expansion::Underway => {
                let name = &self.ast[mention.symbol];
                let diagnostic = Diagnostic::error(
                    "recursive-alias",
                    format!("the alias `{name}` contains itself"),
                )
                .at(mention.span.range(), "")
                .help(format!("only a sum type can: `type {name} = {name}({{ … }})`"));
                self.error(diagnostic);
                return Type::ERROR;
            }
        };
        self.definitions[index].body = Expansion::Underway;
        let outer = self.enter_definition(index);
        let ty = self.read_type(written);
        self.type_params = outer;
        self.definitions[index].body = Expansion::Done(ty);
        if self.facts.types.layout_of(ty).is_some() && self.definitions[index].params.is_empty() {
            self.facts.aliases.entry(ty).or_insert(self.definitions[index].declaration.name.symbol);
        }
        ty
    }

    fn declare_function(&mut self, id: FunctionId) {
        let function = &self.ast[id];
        let type_params = self.new_params(&function.type_params);
        let names = function.type_params.iter().map(|name| name.symbol);
        self.type_params = names.zip(type_params.iter().copied()).collect();
        self.was_too_deep = false;
        let params: Vec<_> = function.params.iter().map(|(_, ty)| self.read_type(*ty)).collect();
        let returns = self.read_type(function.returns);
        let ty = self.function_type(&params, returns);
        self.facts.signatures[id.0 as usize] =
            Signature { module: self.module, type_params, params, returns, ty };
        self.define_value(function.name, Binding::Function(id), own(function.exported));
        self.check_fuel(function.name.span);
    }

    pub fn function_type(&mut self, params: &[Type], returns: Type) -> Type {
        self.facts.types.apply(Head::Function, params.iter().copied().chain([returns]))
    }

    pub fn read_type(&mut self, id: TypeExprId) -> Type {
        let written = &self.ast[id];
        let read_all = |checker: &mut Self, ids: &[TypeExprId]| -> Vec<_> {
            ids.iter().map(|&id| checker.read_type(id)).collect()
        };
        let ty = self.nested(written.span, |checker| match &written.kind {
            TypeKind::Named(name, args) => {
                let args = read_all(checker, args);
                checker.named_type(*name, args)
            }
            TypeKind::List(element) => {
                let element = checker.read_type(*element);
                checker.facts.types.apply(Head::List, [element])
            }
            TypeKind::Tuple(parts) => {
                let parts = read_all(checker, parts);
                checker.facts.types.apply(Head::Tuple, parts)
            }
            TypeKind::Record(fields) => {
                let fields =
                    fields.iter().map(|&(name, ty)| (name, checker.read_type(ty))).collect();
                checker.record_type(fields)
            }
            TypeKind::Function(params, returns) => {
                let (params, returns) = (read_all(checker, params), checker.read_type(*returns));
                checker.function_type(&params, returns)
            }
        });
        ty.unwrap_or(Type::ERROR)
    }

    fn named_type(&mut self, name: Name, args: Vec<Type>) -> Type {
        let text = &self.ast[name.symbol];
        let built_in = BUILT_IN_TYPES.iter().find(|(known, _)| *known == text).map(|(_, ty)| ty);
        let simple = built_in.or(self.type_params.get(&name.symbol)).copied();
        let defined = self.namespaces[self.module].types.get(&name.symbol).map(|entry| entry.item);
        let arity = match (simple, defined) {
            (Some(ty), _) if args.is_empty() => return ty,
            (Some(_), _) => 0,
            (None, Some(Some(index))) if self.definitions[index].params.len() == args.len() => {
                let body = self.expand(index, name);
                let params = self.definitions[index].params.iter().copied();
                return self.facts.types.substitute(body, params.zip(args));
            }
            (None, Some(Some(index))) => self.definitions[index].params.len(),
            _ if matches!(text, "list" | "List") && args.len() == 1 => {
                return self.facts.types.apply(Head::List, args);
            }
            (None, Some(None)) => return Type::ERROR,
            _ if matches!(text, "list" | "List") => 1,
            (None, None) => {
                self.unknown_type(name);
                return Type::ERROR;
            }
        };
        let message =
            format!("`{text}` takes {}, not {}", count(arity, "type argument"), args.len());
        self.error(Diagnostic::error("type-arity", message).at(name.span.range(), ""));
        Type::ERROR
    }
}

/// Returns what to report if the name is taken.
fn define<T: PartialEq + Copy>(
    table: &mut HashMap<Symbol, Entry<T>>,
    name: Name,
    text: &str,
    item: T,
    origin: Origin,
) -> Option<Diagnostic> {
    let entry = Entry { item, origin, span: name.span };
    let earlier = table.get(&name.symbol).copied().filter(|old| old.origin != Origin::Implicit);
    let Some(earlier) = earlier else {
        table.insert(name.symbol, entry);
        return None;
    };
    let rename = format!("rename an import with `{text} as …`");
    let diagnostic = match (earlier.origin, origin) {
        _ if origin == Origin::Implicit || earlier.item == item => return None,
        (Origin::Imported, Origin::Imported) => {
            Diagnostic::error("duplicate", format!("`{text}` is imported twice")).help(rename)
        }
        (Origin::Imported, _) => {
            table.insert(name.symbol, entry);
            Diagnostic::warning("hidden-import", format!("this `{text}` hides an import"))
                .help(rename)
        }
        _ => Diagnostic::error("duplicate", format!("`{text}` is defined twice")),
    };
    Some(diagnostic.at(name.span.range(), "").at(earlier.span.range(), "first here"))
}
