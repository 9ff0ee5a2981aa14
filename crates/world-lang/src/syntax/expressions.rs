//! Expressions, by precedence climbing.

use world_core::Diagnostic;

use super::{
    ast::{Arm, Expr, ExprId, ExprKind, Let, Name, Operator, PatternKind, Statement},
    lexer::{Kind, Word},
    parser::{Parsed, Parser, is_word},
};
use crate::source::Span;

const PREFIX_LEVEL: u8 = 9;

fn level(operator: Operator) -> u8 {
    use Operator::*;
    match operator {
        Or => 1,
        And => 2,
        Equal | NotEqual => 3,
        Less | LessEqual | Greater | GreaterEqual => 4,
        Cons => 5,
        Join => 6,
        Add | Subtract => 7,
        Multiply | Divide | Remainder => 8,
    }
}

impl Parser<'_> {
    pub fn add_expr(&mut self, kind: ExprKind, span: Span) -> ExprId {
        self.ast.exprs.push(Expr { kind, span });
        ExprId(self.ast.exprs.len() as u32 - 1)
    }

    pub fn expr(&mut self) -> Parsed<ExprId> {
        self.binary(0)
    }

    /// An expression whose operators bind at least as tightly as `level_min`.
    fn binary(&mut self, level_min: u8) -> Parsed<ExprId> {
        self.nested(|parser| {
            let start = parser.span();
            let mut left = parser.operand()?;
            while let Kind::Operator(operator) = parser.peek()
                && level(operator) >= level_min
            {
                parser.bump();
                let right =
                    parser.binary(level(operator) + u8::from(operator != Operator::Cons))?;
                left =
                    parser.add_expr(ExprKind::Binary(operator, left, right), parser.since(start));
            }
            Ok(left)
        })
    }

    fn operand(&mut self) -> Parsed<ExprId> {
        let start = self.span();
        let kind = match self.peek() {
            _ if self.at_negative_number() => ExprKind::Literal(self.scalar()?),
            Kind::Operator(Operator::Subtract) => {
                self.bump();
                ExprKind::Negate(self.binary(PREFIX_LEVEL)?)
            }
            Kind::Word(Word::Not) => {
                self.bump();
                ExprKind::Not(self.binary(PREFIX_LEVEL)?)
            }
            Kind::Word(Word::If) => self.conditional()?,
            Kind::Word(Word::Forall) => self.forall()?,
            Kind::Backslash => self.lambda()?,
            Kind::Word(Word::Let | Word::Letrec) => {
                let binding = self.binding()?;
                self.expect(Kind::Word(Word::In), "`in`, since this `let` is not in a block")?;
                ExprKind::Block(vec![Statement::Let(binding)], self.expr()?)
            }
            _ => return self.postfix(),
        };
        Ok(self.add_expr(kind, self.since(start)))
    }

    fn postfix(&mut self) -> Parsed<ExprId> {
        let start = self.span();
        let mut expr = self.primary()?;
        loop {
            let kind = match self.peek() {
                Kind::Paren => {
                    let opening = self.span();
                    let mut args = self.list(Kind::Paren, Self::expr)?;
                    if args.is_empty() {
                        args.push(self.unit(self.since(opening)));
                    }
                    ExprKind::Call(expr, args)
                }
                Kind::Dot => {
                    self.bump();
                    ExprKind::Field(expr, self.field_name()?)
                }
                Kind::Bracket if self.touches() => {
                    return self.unsupported("indexing", "use `nth(xs, i)` from `std/list`");
                }
                _ => return Ok(expr),
            };
            expr = self.add_expr(kind, self.since(start));
        }
    }

    fn unit(&mut self, span: Span) -> ExprId {
        self.add_expr(ExprKind::Tuple(Vec::new()), span)
    }

    fn primary(&mut self) -> Parsed<ExprId> {
        let start = self.span();
        let kind = match self.peek() {
            Kind::Int | Kind::Float | Kind::Word(Word::True | Word::False) => {
                ExprKind::Literal(self.scalar()?)
            }
            Kind::Quote => self.string()?,
            kind @ (Kind::Lower | Kind::Upper) => ExprKind::Name(self.name(kind, "")?.symbol),
            Kind::Bracket => ExprKind::List(self.list(Kind::Bracket, Self::expr)?),
            Kind::Paren => {
                let parts = self.list(Kind::Paren, Self::expr)?;
                if let [only] = parts[..] {
                    return Ok(only);
                }
                ExprKind::Tuple(parts)
            }
            Kind::Brace if self.at_record() => {
                ExprKind::Record(self.list(Kind::Brace, Self::field)?)
            }
            Kind::Brace => self.block_or_update()?,
            Kind::Word(Word::Match) => {
                self.bump();
                ExprKind::Match(self.expr()?, self.list(Kind::Brace, Self::arm)?)
            }
            Kind::Bang => return self.unsupported("`!` operator", "write `not x`"),
            Kind::Word(Word::Func) if !self.begins_line() => {
                let help = "write a lambda, as in `\\x y. x + y`, or a top-level function";
                return self.unsupported("`func` inside an expression", help);
            }
            _ => return self.unexpected("an expression"),
        };
        Ok(self.add_expr(kind, self.since(start)))
    }

    fn at_record(&self) -> bool {
        is_word(self.ahead(1)) && self.ahead(2) == Kind::Colon
    }

    fn field(&mut self) -> Parsed<(Name, ExprId)> {
        let name = self.field_name()?;
        self.expect(Kind::Colon, "`:` and the field's value")?;
        Ok((name, self.expr()?))
    }

    pub fn function_block(&mut self) -> Parsed<ExprId> {
        let start = self.span();
        if self.at_record() {
            let diagnostic = Diagnostic::error("syntax", "a function's own braces are a block")
                .at(start.range(), "")
                .help("to return a record, write `{ { a: 1 } }` or `= { a: 1 }`");
            return self.fail(diagnostic);
        }
        let kind = self.block_or_update()?;
        Ok(self.add_expr(kind, self.since(start)))
    }

    fn block_or_update(&mut self) -> Parsed<ExprKind> {
        let opener = self.at;
        self.bump();
        let resume_at = [Kind::Semicolon, Kind::Word(Word::Let)];
        let mut replaced = None;
        let mut statements = self.items(opener, Kind::CloseBrace, &resume_at, |parser| {
            let is_first = parser.at == opener + 1;
            let statement = parser.statement(opener)?;
            if is_first && matches!(statement, Statement::Expr(_)) && parser.eat(Kind::Bar) {
                replaced = Some(parser.replaced_fields(opener)?);
            }
            while parser.eat(Kind::Semicolon) {}
            Ok(statement)
        })?;
        let last = match statements.pop_if(|last| matches!(last, Statement::Expr(_))) {
            Some(Statement::Expr(last)) => last,
            _ => self.unit(self.previous()),
        };
        Ok(match replaced {
            Some(fields) => ExprKind::Update(last, fields),
            None => ExprKind::Block(statements, last),
        })
    }

    /// Stops before the closing brace.
    fn replaced_fields(&mut self, opener: usize) -> Parsed<Vec<(Name, ExprId)>> {
        let mut fields = vec![self.field()?];
        while self.eat(Kind::Comma) && self.peek() != Kind::CloseBrace {
            fields.push(self.field()?);
        }
        if self.peek() != Kind::CloseBrace {
            return self.unexpected_inside(opener, "`,` or `}`");
        }
        Ok(fields)
    }

    fn statement(&mut self, opener: usize) -> Parsed<Statement> {
        let start = self.span();
        match self.peek() {
            Kind::Word(Word::Let | Word::Letrec) => {}
            Kind::End | Kind::Word(Word::Export | Word::Func | Word::Pure | Word::Type)
                if self.tokens[opener].partner.is_none() =>
            {
                return self.unexpected_inside(opener, "`}`");
            }
            _ => return self.expr().map(Statement::Expr),
        }
        let binding = Statement::Let(self.binding()?);
        if !self.eat_word(Word::In) {
            return Ok(binding);
        }
        let kind = ExprKind::Block(vec![binding], self.expr()?);
        Ok(Statement::Expr(self.add_expr(kind, self.since(start))))
    }

    fn binding(&mut self) -> Parsed<Let> {
        let recursive = self.peek() == Kind::Word(Word::Letrec);
        self.bump();
        let pattern = self.pattern()?;
        if let (Kind::Lower, "rec" | "mut") = (self.peek(), self.text(self.previous())) {
            let help = "names never change their value; for a recursive lambda, write `letrec`";
            return self.unsupported("`let rec` or `let mut`", help);
        }
        let annotation = if self.eat(Kind::Colon) { Some(self.type_expr()?) } else { None };
        self.expect(Kind::Assign, "`=`")?;
        let value = self.expr()?;
        let binds_lambda = matches!(
            (&self.ast[pattern].kind, &self.ast[value].kind),
            (PatternKind::Bind(_), ExprKind::Lambda(..))
        );
        if recursive && !binds_lambda {
            let diagnostic = Diagnostic::error("syntax", "`letrec` gives a name to a lambda")
                .at(self.since(self.ast[pattern].span).range(), "")
                .help("write `letrec go = \\n. …`, or use `let`");
            return self.fail(diagnostic);
        }
        Ok(Let { pattern, annotation, value, recursive })
    }

    fn conditional(&mut self) -> Parsed<ExprKind> {
        self.bump();
        let condition = self.expr()?;
        self.expect(Kind::Word(Word::Then), "`then`")?;
        let then = self.expr()?;
        self.expect(Kind::Word(Word::Else), "`else`, which every `if` needs")?;
        Ok(ExprKind::If(condition, then, self.expr()?))
    }

    fn arm(&mut self) -> Parsed<Arm> {
        let pattern = self.pattern()?;
        if self.peek() == Kind::Bar {
            return self.unsupported("`|` between patterns", "give each pattern its own arm");
        }
        let guard = if self.eat_word(Word::If) { Some(self.expr()?) } else { None };
        self.expect(Kind::FatArrow, "`=>`")?;
        Ok(Arm { pattern, guard, body: self.expr()? })
    }

    fn lambda(&mut self) -> Parsed<ExprKind> {
        self.bump();
        let mut params = vec![self.binder("a parameter name")?];
        while !self.eat(Kind::Dot) {
            params.push(self.binder("`.` after the parameters, as in `\\x y. x + y`")?);
        }
        Ok(ExprKind::Lambda(params, self.expr()?))
    }

    fn forall(&mut self) -> Parsed<ExprKind> {
        self.bump();
        let index = self.binder("a name, as in `forall i: 0..n => …`")?;
        self.expect(Kind::Colon, "`:` and a range")?;
        let low = self.expr()?;
        self.expect(Kind::Range, "`..`")?;
        let high = self.expr()?;
        self.expect(Kind::FatArrow, "`=>`")?;
        Ok(ExprKind::Forall { index, low, high, body: self.expr()? })
    }
}
