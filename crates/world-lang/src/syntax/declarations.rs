//! The top level of a file: its name, imports, types and functions.

use world_core::{Diagnostic, prose::count};

use super::{
    ast::{
        Body, ExprId, ExprKind, File, Function, Import, Name, Operator, PatternId, PatternKind,
        Row, TypeBody, TypeDecl, TypeExpr, TypeExprId, TypeKind,
    },
    lexer::{Kind, Word},
    parser::{Parsed, Parser, Reported, is_word},
};
use crate::{limits::EFFECTS_MAX, source::Span};

impl Parser<'_> {
    pub fn file(mut self) -> File {
        let mut file = File::default();
        let first_function = self.ast.functions.len() as u32;
        match self.module_line() {
            Ok(path) => file.path = Some(path),
            Err(Reported) if self.begins_declaration() => {}
            Err(Reported) => self.skip(0, Self::begins_declaration),
        }
        while self.peek() != Kind::End && !self.report.is_full() {
            let start = self.at;
            if self.peek() == Kind::Invalid && self.begins_line() {
                // Most likely a comment, which spoils nothing after it.
                let _ = self.unexpected::<()>("");
                self.bump();
            } else if self.declaration(&mut file).is_err() {
                self.skip(start, Self::begins_declaration);
                self.note_broken_names(start, &mut file);
            }
        }
        file.functions = first_function..self.ast.functions.len() as u32;
        file
    }

    fn module_line(&mut self) -> Parsed<(String, Span)> {
        if !self.eat_word(Word::Module) {
            let mut complaint = self.complaint("`module`");
            complaint.help.get_or_insert("begin with a line such as `module tools/read`".into());
            return self.fail(complaint);
        }
        self.path()
    }

    pub fn begins_declaration(&self) -> bool {
        use Word::*;
        match self.peek() {
            Kind::Word(Export | Func | Import | Pure | Type) => is_word(self.ahead(1)),
            Kind::Lower => self.text(self.span()) == "test" && self.ahead(1) == Kind::Quote,
            _ => false,
        }
    }

    /// Keeps the uses of a declaration that did not parse from being reported as unknown names.
    fn note_broken_names(&mut self, start: usize, file: &mut File) {
        let is_import = self.tokens[start].kind == Kind::Word(Word::Import);
        let mut is_type = false;
        for index in start + 1..self.at {
            let (before, token) = (self.tokens[index - 1].kind, self.tokens[index]);
            is_type |= before == Kind::Word(Word::Type);
            let is_declared = matches!(before, Kind::Word(Word::Func | Word::Type))
                || index == start + 1
                || is_type && matches!(before, Kind::Assign | Kind::Bar);
            if is_word(token.kind) && (is_import || is_declared) {
                file.broken.push(self.ast.names.intern(self.text(token.span)));
            }
        }
    }

    fn declaration(&mut self, file: &mut File) -> Parsed<()> {
        if self.eat_word(Word::Import) {
            file.imports.push(self.import()?);
            return Ok(());
        }
        while self.eat(Kind::At) {
            self.annotation()?;
        }
        let exported = self.eat_word(Word::Export);
        match (self.peek(), self.text(self.span())) {
            (Kind::Word(Word::Type), _) => file.types.push(self.type_declaration(exported)?),
            (Kind::Word(Word::Func | Word::Pure), _) => self.function(exported, false)?,
            (Kind::Lower, "extern") if self.is_trusted => {
                self.bump();
                self.function(exported, true)?;
            }
            (Kind::Word(Word::Let), _) | (Kind::Lower, "const") => {
                return self.unsupported("top-level values", "write `func name() -> int = 1`");
            }
            (Kind::Lower, "test" | "property") => {
                let help = "put `tests [(input, expected)]` before a function's body";
                return self.unsupported("`test` or `property` blocks", help);
            }
            (Kind::Lower, "class" | "instance") => {
                return self.unsupported("type classes", "pass the function as an argument");
            }
            (Kind::Lower, "extern") => {
                return self.unsupported("`extern` functions", "return an effect in the plan");
            }
            _ => return self.unexpected("`func`, `type` or `import`"),
        }
        Ok(())
    }

    /// Annotations mean nothing here, so whatever is in their brackets is passed over.
    fn annotation(&mut self) -> Parsed<()> {
        self.name(Kind::Lower, "an annotation's name")?;
        let (opener, close) = (self.at, self.tokens[self.at].partner);
        if self.eat(Kind::Paren) {
            let Some(close) = close else { return self.unexpected_inside(opener, "`)`") };
            self.at = close as usize + 1;
        }
        Ok(())
    }

    fn path(&mut self) -> Parsed<(String, Span)> {
        let start = self.span();
        loop {
            if !is_word(self.peek()) || self.span() != start && !self.touches() {
                return self.unexpected("a module path such as `std/list`");
            }
            self.bump();
            self.within_name_limit(self.since(start))?;
            let joins =
                matches!(self.peek(), Kind::Operator(Operator::Divide | Operator::Subtract));
            if !(joins && self.touches()) {
                let span = self.since(start);
                return Ok((self.text(span).to_owned(), span));
            }
            self.bump();
        }
    }

    fn import(&mut self) -> Parsed<Import> {
        let (path, span) = self.path()?;
        if self.peek() != Kind::Paren {
            let diagnostic = Diagnostic::error("syntax", "an import must list the names it brings")
                .at(span.range(), "")
                .help("write it as `import std/list (map, length as listLength)`");
            return self.fail(diagnostic);
        }
        let items = self.list(Kind::Paren, |parser| {
            let kind = if parser.peek() == Kind::Upper { Kind::Upper } else { Kind::Lower };
            let name = parser.name(kind, "a name to import")?;
            let renamed = parser.eat_word(Word::As);
            Ok((name, if renamed { parser.name(kind, "a name of the same case")? } else { name }))
        })?;
        Ok(Import { path, span, items })
    }

    fn type_params(&mut self) -> Parsed<Vec<Name>> {
        if self.peek() != Kind::Bracket {
            return Ok(Vec::new());
        }
        self.list(Kind::Bracket, |parser| parser.name(Kind::Lower, "a type variable's name"))
    }

    fn type_declaration(&mut self, exported: bool) -> Parsed<TypeDecl> {
        self.bump();
        let name = self.name(Kind::Upper, "a type that begins with a capital")?;
        let params = self.type_params()?;
        self.expect(Kind::Assign, "`=`")?;
        let body = match (self.peek(), self.ahead(1)) {
            (Kind::Bar, _) | (Kind::Upper, Kind::Paren | Kind::Bar) => self.constructors()?,
            _ => {
                let alias = self.type_expr()?;
                match &self.ast[alias].kind {
                    TypeKind::Named(word, args)
                        if args.is_empty()
                            && self.text(word.span).starts_with(char::is_uppercase) =>
                    {
                        TypeBody::Word(*word, alias)
                    }
                    _ => TypeBody::Alias(alias),
                }
            }
        };
        if self.eat_word(Word::Deriving) {
            self.list(Kind::Paren, |parser| match parser.text(parser.span()) {
                "Eq" => Ok(parser.bump()),
                _ => parser.unsupported("derived classes but `Eq`", "`show` works on every type"),
            })?;
        }
        Ok(TypeDecl { name, exported, params, body })
    }

    fn constructors(&mut self) -> Parsed<TypeBody> {
        self.eat(Kind::Bar);
        let mut constructors = Vec::new();
        loop {
            let name = self.name(Kind::Upper, "a constructor that begins with a capital")?;
            let fields = match self.peek() {
                Kind::Paren => self.list(Kind::Paren, Self::type_expr)?,
                _ => Vec::new(),
            };
            constructors.push((name, fields));
            if !self.eat(Kind::Bar) {
                return Ok(TypeBody::Sum(constructors));
            }
        }
    }

    /// Once the signature has parsed, the function is kept, so that its callers are still checked.
    fn function(&mut self, exported: bool, is_native: bool) -> Parsed<()> {
        let is_pure = self.eat_word(Word::Pure);
        let start = self.expect(Kind::Word(Word::Func), "`func`")?;
        let name = self.name(Kind::Lower, "a function name")?;
        let type_params = self.type_params()?;
        let params = self.parameters()?;
        self.expect(Kind::Arrow, "`->` and the return type")?;
        let returns = self.type_expr()?;
        let effects = if self.eat(Kind::Bang) { self.effects(is_pure)? } else { Vec::new() };
        let result = PatternKind::Bind(self.ast.names.intern("result"));
        let mut function = Function {
            name,
            exported,
            type_params,
            params,
            returns,
            effects,
            signature: self.since(start),
            requires: Vec::new(),
            ensures: Vec::new(),
            result: self.add_pattern(result, name.span),
            rows: Vec::new(),
            body: Body::Broken,
        };
        let body = if is_native { Ok(Body::Native) } else { self.definition(&mut function) };
        let outcome = body.map(|body| function.body = body);
        self.ast.functions.push(function);
        outcome
    }

    fn parameters(&mut self) -> Parsed<Vec<(PatternId, TypeExprId)>> {
        let start = self.span();
        let mut params = self.list(Kind::Paren, |parser| {
            let name = parser.binder("a parameter name")?;
            parser.expect(Kind::Colon, "`:` and the parameter's type")?;
            Ok((name, parser.type_expr()?))
        })?;
        if params.is_empty() {
            let span = self.since(start);
            let unit = self.add_type(TypeKind::Tuple(Vec::new()), span);
            params.push((self.add_pattern(PatternKind::Wildcard, span), unit));
        }
        Ok(params)
    }

    fn effects(&mut self, is_pure: bool) -> Parsed<Vec<Name>> {
        let effects = self.list(Kind::Brace, |parser| {
            let effect = parser.name(Kind::Upper, "an effect such as `IO`")?;
            if matches!(parser.peek(), Kind::At | Kind::Bracket) {
                let help = "name the effect alone; budgets belong to a workspace's grants";
                return parser.unsupported("effect limits or modes", help);
            }
            if is_pure {
                let diagnostic = Diagnostic::error("effect", "a `pure` function has no effects");
                return parser.fail(diagnostic.at(effect.span.range(), ""));
            }
            Ok(effect)
        })?;
        let Some(excess) = effects.get(EFFECTS_MAX) else { return Ok(effects) };
        let message = format!("beyond the limit of {EFFECTS_MAX} effects on a function");
        self.fail(Diagnostic::error("effect-limit", message).at(excess.span.range(), ""))
    }

    /// The clauses, in any order, and then the body.
    fn definition(&mut self, function: &mut Function) -> Parsed<Body> {
        let mut is_sound = true;
        loop {
            let bracket = self.tokens.get(self.at + 1).and_then(|token| token.partner);
            let clause = if self.eat_word(Word::Requires) {
                self.list(Kind::Brace, Self::expr).map(|more| function.requires.extend(more))
            } else if self.eat_word(Word::Ensures) {
                self.list(Kind::Brace, Self::expr).map(|more| function.ensures.extend(more))
            } else if self.eat_word(Word::Tests) {
                let rows = self.list(Kind::Bracket, |parser| parser.row(function));
                rows.map(|more| function.rows.extend(more))
            } else {
                break;
            };
            if clause.is_err() && bracket.is_none_or(|close| close as usize + 1 != self.at) {
                return Err(Reported);
            }
            is_sound &= clause.is_ok();
        }
        let body = match self.peek() {
            Kind::Brace => self.function_block()?,
            Kind::Assign => {
                self.bump();
                self.expr()?
            }
            Kind::Lower if self.text(self.span()) == "properties" => {
                return self.unsupported("`properties`", "state them in `ensures { … }`");
            }
            _ => return self.unexpected("a body: `{ … }` or `= …`"),
        };
        Ok(if is_sound { Body::Expr(body) } else { Body::Broken })
    }

    fn row(&mut self, function: &Function) -> Parsed<Row> {
        let row = self.expr()?;
        let (arity, span) = (function.params.len(), self.ast[row].span);
        let parts = |id: ExprId| match &self.ast[id].kind {
            ExprKind::Tuple(parts) => parts.clone(),
            _ => Vec::new(),
        };
        let mut args = parts(row);
        let expected = args.pop();
        if let [input] = args[..]
            && arity > 1
        {
            args = parts(input);
        }
        let Some(expected) = expected.filter(|_| args.len() == arity) else {
            let shape = if arity == 1 { "(input, expected)" } else { "((a, b, …), expected)" };
            let message = format!(
                "a row for `{}` needs {} and a result",
                self.text(function.name.span),
                count(arity, "argument")
            );
            let diagnostic = Diagnostic::error("test-row", message).at(span.range(), "");
            return self.fail(diagnostic.help(format!("write it as `{shape}`")));
        };
        let callee = self.add_expr(ExprKind::Name(function.name.symbol), span);
        Ok(Row { call: self.add_expr(ExprKind::Call(callee, args), span), expected })
    }

    fn add_type(&mut self, kind: TypeKind, span: Span) -> TypeExprId {
        self.ast.type_exprs.push(TypeExpr { kind, span });
        TypeExprId(self.ast.type_exprs.len() as u32 - 1)
    }

    pub fn type_expr(&mut self) -> Parsed<TypeExprId> {
        self.nested(|parser| {
            let start = parser.span();
            // Until an arrow is seen, `(a, b)` may be a tuple or two parameters.
            let mut parts = match parser.peek() {
                Kind::Paren => parser.list(Kind::Paren, Self::type_expr)?,
                _ => vec![parser.simple_type()?],
            };
            let span = parser.since(start);
            if !parser.eat(Kind::Arrow) {
                return Ok(match parts[..] {
                    [only] => only,
                    _ => parser.add_type(TypeKind::Tuple(parts), span),
                });
            }
            if parts.is_empty() {
                parts.push(parser.add_type(TypeKind::Tuple(Vec::new()), span));
            }
            let returns = parser.type_expr()?;
            Ok(parser.add_type(TypeKind::Function(parts, returns), parser.since(start)))
        })
    }

    fn simple_type(&mut self) -> Parsed<TypeExprId> {
        let start = self.span();
        let kind = match self.peek() {
            kind @ (Kind::Lower | Kind::Upper) => {
                let name = self.name(kind, "")?;
                match self.peek() {
                    Kind::Bracket => {
                        TypeKind::Named(name, self.list(Kind::Bracket, Self::type_expr)?)
                    }
                    Kind::Operator(Operator::Less) => {
                        let help = "type arguments go in square brackets, as in `Option[int]`";
                        return self.unsupported("security labels or `<…>` in types", help);
                    }
                    _ => TypeKind::Named(name, Vec::new()),
                }
            }
            Kind::Bracket => {
                self.bump();
                let element = self.type_expr()?;
                self.expect(Kind::CloseBracket, "`]`")?;
                TypeKind::List(element)
            }
            Kind::Brace => TypeKind::Record(self.list(Kind::Brace, |parser| {
                let name = parser.field_name()?;
                parser.expect(Kind::Colon, "`:` and the field's type")?;
                let field = parser.type_expr()?;
                if parser.peek() == Kind::Bar || parser.ahead(1) == Kind::Ellipsis {
                    return parser.unsupported("open record types", "list every field");
                }
                Ok((name, field))
            })?),
            _ => return self.unexpected("a type"),
        };
        Ok(self.add_type(kind, self.since(start)))
    }
}
