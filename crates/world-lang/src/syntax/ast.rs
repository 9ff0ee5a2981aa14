//! The syntax of a whole program, in flat tables: later passes attach facts to a node by its
//! index, and dropping a tree takes no recursion.

use std::{
    collections::HashMap,
    ops::{Index, Range},
    sync::Arc,
};

use crate::source::Span;

/// Declares an index type, and the table of `$owner` that it indexes.
macro_rules! index {
    ($id:ident, $owner:ident . $table:ident: $item:ty) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $id(pub u32);

        impl std::ops::Index<$id> for $owner {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.0 as usize]
            }
        }
    };
}
pub(crate) use index;

index!(ExprId, Ast.exprs: Expr);
index!(PatternId, Ast.patterns: Pattern);
index!(TypeExprId, Ast.type_exprs: TypeExpr);
index!(FunctionId, Ast.functions: Function);

#[derive(Default)]
pub(crate) struct Ast {
    pub names: Names,
    pub exprs: Vec<Expr>,
    pub patterns: Vec<Pattern>,
    pub type_exprs: Vec<TypeExpr>,
    pub functions: Vec<Function>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Symbol(pub u32);

#[derive(Default)]
pub(crate) struct Names {
    texts: Vec<Arc<str>>,
    symbols: HashMap<Arc<str>, Symbol>,
}

impl Names {
    pub fn intern(&mut self, text: &str) -> Symbol {
        self.find(text).unwrap_or_else(|| {
            let symbol = Symbol(self.texts.len() as u32);
            let text = Arc::<str>::from(text);
            self.texts.push(Arc::clone(&text));
            self.symbols.insert(text, symbol);
            symbol
        })
    }

    pub fn find(&self, text: &str) -> Option<Symbol> {
        self.symbols.get(text).copied()
    }

    /// In order of first appearance.
    pub fn all(&self) -> impl ExactSizeIterator<Item = (Symbol, &str)> {
        self.texts.iter().enumerate().map(|(index, text)| (Symbol(index as u32), &**text))
    }
}

impl Index<Symbol> for Ast {
    type Output = str;

    fn index(&self, symbol: Symbol) -> &str {
        &self.names.texts[symbol.0 as usize]
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Name {
    pub symbol: Symbol,
    pub span: Span,
}

#[derive(Default)]
pub(crate) struct File {
    pub path: Option<(String, Span)>,
    pub imports: Vec<Import>,
    pub types: Vec<TypeDecl>,
    pub functions: Range<u32>,
    /// Names that a declaration with a syntax error may have meant to define.
    pub broken: Vec<Symbol>,
}

impl File {
    pub fn functions(&self) -> impl Iterator<Item = FunctionId> + use<> {
        self.functions.clone().map(FunctionId)
    }
}

pub(crate) struct Import {
    pub path: String,
    pub span: Span,
    /// Each name as exported, and as known here.
    pub items: Vec<(Name, Name)>,
}

pub(crate) struct TypeDecl {
    pub name: Name,
    pub exported: bool,
    pub params: Vec<Name>,
    pub body: TypeBody,
}

pub(crate) enum TypeBody {
    Alias(TypeExprId),
    Sum(Vec<(Name, Vec<TypeExprId>)>),
    /// `type A = B`: an alias if `B` is another type, and otherwise a lone constructor.
    Word(Name, TypeExprId),
}

pub(crate) struct Function {
    pub name: Name,
    pub exported: bool,
    pub type_params: Vec<Name>,
    /// Never empty: `f()` has one parameter, of type `()`.
    pub params: Vec<(PatternId, TypeExprId)>,
    pub returns: TypeExprId,
    pub effects: Vec<Name>,
    /// From `func` to the end of the effects.
    pub signature: Span,
    pub requires: Vec<ExprId>,
    pub ensures: Vec<ExprId>,
    /// Binds `result` in `ensures`.
    pub result: PatternId,
    pub rows: Vec<Row>,
    pub body: Body,
}

#[derive(Clone, Copy)]
pub(crate) enum Body {
    Expr(ExprId),
    /// Supplied by the evaluator. Only the standard library may say `extern`.
    Native,
    /// There is a syntax error after the signature.
    Broken,
}

pub(crate) struct Row {
    /// The function applied to the row's input.
    pub call: ExprId,
    pub expected: ExprId,
}

pub(crate) struct TypeExpr {
    pub kind: TypeKind,
    pub span: Span,
}

pub(crate) enum TypeKind {
    Named(Name, Vec<TypeExprId>),
    List(TypeExprId),
    /// `()` is the tuple of nothing.
    Tuple(Vec<TypeExprId>),
    Record(Vec<(Name, TypeExprId)>),
    Function(Vec<TypeExprId>, TypeExprId),
}

pub(crate) struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

pub(crate) enum ExprKind {
    Literal(Literal),
    /// Shows each part and joins them.
    Interpolation(Vec<ExprId>),
    Name(Symbol),
    Call(ExprId, Vec<ExprId>),
    Field(ExprId, Name),
    Not(ExprId),
    Negate(ExprId),
    Binary(Operator, ExprId, ExprId),
    List(Vec<ExprId>),
    Tuple(Vec<ExprId>),
    Record(Vec<(Name, ExprId)>),
    Update(ExprId, Vec<(Name, ExprId)>),
    Block(Vec<Statement>, ExprId),
    If(ExprId, ExprId, ExprId),
    Match(ExprId, Vec<Arm>),
    Lambda(Vec<PatternId>, ExprId),
    Forall {
        index: PatternId,
        low: ExprId,
        high: ExprId,
        body: ExprId,
    },
}

pub(crate) enum Literal {
    Int(i64),
    Float(f64),
    Bool(bool),
    String(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Cons,
    Join,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

pub(crate) enum Statement {
    Let(Let),
    Expr(ExprId),
}

pub(crate) struct Let {
    pub pattern: PatternId,
    pub annotation: Option<TypeExprId>,
    pub value: ExprId,
    /// If so, the pattern is a name and the value a lambda.
    pub recursive: bool,
}

pub(crate) struct Arm {
    pub pattern: PatternId,
    pub guard: Option<ExprId>,
    pub body: ExprId,
}

pub(crate) struct Pattern {
    pub kind: PatternKind,
    pub span: Span,
}

pub(crate) enum PatternKind {
    Wildcard,
    /// Every local variable is one of these, and is known by its [`PatternId`].
    Bind(Symbol),
    Literal(Literal),
    Constructor(Name, Vec<PatternId>),
    Tuple(Vec<PatternId>),
    /// Fields that are left out match anything.
    Record(Vec<(Name, PatternId)>),
    Nil,
    Cons(PatternId, PatternId),
}
