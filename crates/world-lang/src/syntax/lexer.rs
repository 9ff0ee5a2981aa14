//! Text to tokens. Lexing never fails: what it cannot read becomes a token for the parser to name.

use super::ast::Operator;
use crate::source::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A name that does not begin with a capital.
    Lower,
    Upper,
    /// A reserved word.
    Word(Word),
    Int,
    Float,
    /// A string is a quote, any number of texts and holes, and a closing quote.
    Quote,
    Text,
    Hole,
    CloseQuote,
    Paren,
    CloseParen,
    Bracket,
    CloseBracket,
    Brace,
    CloseBrace,
    Operator(Operator),
    Comma,
    Semicolon,
    Colon,
    Dot,
    Range,
    Ellipsis,
    Assign,
    Arrow,
    FatArrow,
    Bar,
    Bang,
    Backslash,
    At,
    /// The end of a line, inside a string that is never closed.
    Unclosed,
    Invalid,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Word {
    As,
    Deriving,
    Else,
    Ensures,
    Export,
    False,
    Forall,
    Func,
    If,
    Import,
    In,
    Let,
    Letrec,
    Match,
    Module,
    Not,
    Pure,
    Requires,
    Tests,
    Then,
    True,
    Type,
}

#[derive(Clone, Copy)]
pub(super) struct Token {
    pub kind: Kind,
    pub span: Span,
    /// For an opening bracket that is properly closed, the index of the token that closes it.
    pub partner: Option<u32>,
}

impl Kind {
    fn closer(self) -> Option<Self> {
        match self {
            Self::Paren => Some(Self::CloseParen),
            Self::Bracket => Some(Self::CloseBracket),
            Self::Brace | Self::Hole => Some(Self::CloseBrace),
            Self::Quote => Some(Self::CloseQuote),
            _ => None,
        }
    }

    fn is_closer(self) -> bool {
        matches!(self, Self::CloseParen | Self::CloseBracket | Self::CloseBrace | Self::CloseQuote)
    }
}

/// The last token is always [`Kind::End`].
pub(super) fn lex(text: &str) -> Vec<Token> {
    // Strings may span lines. But once a quote is missing, every later one pairs up wrongly, and
    // only ending strings with their line finds the one at fault.
    let mut lexer = Lexer::run(text, true);
    if !lexer.nesting.is_empty() {
        lexer = Lexer::run(text, false);
    }
    pair_brackets(&mut lexer.tokens, text);
    lexer.tokens
}

struct Lexer<'a> {
    text: &'a str,
    at: usize,
    tokens: Vec<Token>,
    /// The strings that are open, and the holes and braces that are open inside them.
    nesting: Vec<Kind>,
    multiline_strings: bool,
}

impl<'a> Lexer<'a> {
    fn run(text: &'a str, multiline_strings: bool) -> Self {
        let mut lexer =
            Self { text, at: 0, tokens: Vec::new(), nesting: Vec::new(), multiline_strings };
        while lexer.at < text.len() {
            let rest = &text[lexer.at..];
            if !multiline_strings && !lexer.nesting.is_empty() && rest.starts_with('\n') {
                lexer.nesting.clear();
                lexer.push(Kind::Unclosed, 0);
            } else if lexer.nesting.last() == Some(&Kind::Quote) {
                lexer.string_part(rest);
            } else if rest.starts_with([' ', '\t', '\n']) {
                lexer.at += 1;
            } else if rest.starts_with("--") {
                lexer.at += line_length(rest);
            } else {
                lexer.code(rest);
            }
        }
        if !lexer.nesting.is_empty() {
            lexer.push(Kind::Unclosed, 0);
        }
        lexer.at = lexer.text.trim_end().len();
        lexer.push(Kind::End, 0);
        lexer
    }

    fn push(&mut self, kind: Kind, length: usize) {
        let span = Span { start: self.at as u32, end: (self.at + length) as u32 };
        self.tokens.push(Token { kind, span, partner: None });
        self.at += length;
    }

    fn string_part(&mut self, rest: &str) {
        let bytes = rest.as_bytes();
        let mut length = 0;
        loop {
            match bytes[length..] {
                [] | [b'"', ..] | [b'$', b'{', ..] => break,
                [b'\n', ..] if !self.multiline_strings => break,
                [b'\\', b'"' | b'\\' | b'$', ..] => length += 2,
                _ => length += 1,
            }
        }
        if length > 0 {
            self.push(Kind::Text, length);
        } else if bytes[0] == b'"' {
            self.nesting.pop();
            self.push(Kind::CloseQuote, 1);
        } else {
            self.nesting.push(Kind::Hole);
            self.push(Kind::Hole, 2);
        }
    }

    fn code(&mut self, rest: &str) {
        let (kind, length) = match rest.as_bytes()[0] {
            b'0'..=b'9' => number(rest.as_bytes()),
            b'A'..=b'Z' => (Kind::Upper, name_length(rest.as_bytes())),
            b'a'..=b'z' | b'_' => {
                let length = name_length(rest.as_bytes());
                (word(&rest[..length]).map_or(Kind::Lower, Kind::Word), length)
            }
            _ => punctuation(rest),
        };
        match kind {
            Kind::Quote => self.nesting.push(kind),
            Kind::Brace if !self.nesting.is_empty() => self.nesting.push(kind),
            Kind::CloseBrace => drop(self.nesting.pop()),
            _ => {}
        }
        self.push(kind, length);
    }
}

fn line_length(rest: &str) -> usize {
    rest.find('\n').unwrap_or(rest.len())
}

fn name_length(rest: &[u8]) -> usize {
    rest.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count()
}

fn number(rest: &[u8]) -> (Kind, usize) {
    let digits =
        |from: usize| from + rest[from..].iter().take_while(|b| b.is_ascii_digit()).count();
    let whole = digits(0);
    let mut end = whole;
    if let [b'.', b'0'..=b'9', ..] = rest[end..] {
        end = digits(end + 1);
    }
    if let [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] =
        rest[end..]
    {
        end = digits(end + 2);
    }
    match name_length(&rest[end..]) {
        0 if end == whole => (Kind::Int, end),
        0 => (Kind::Float, end),
        suffix => (Kind::Invalid, end + suffix),
    }
}

fn word(name: &str) -> Option<Word> {
    Some(match name {
        "as" => Word::As,
        "deriving" => Word::Deriving,
        "else" => Word::Else,
        "ensures" => Word::Ensures,
        "export" => Word::Export,
        "false" => Word::False,
        "forall" => Word::Forall,
        "func" => Word::Func,
        "if" => Word::If,
        "import" => Word::Import,
        "in" => Word::In,
        "let" => Word::Let,
        "letrec" => Word::Letrec,
        "match" => Word::Match,
        "module" => Word::Module,
        "not" => Word::Not,
        "pure" => Word::Pure,
        "requires" => Word::Requires,
        "tests" => Word::Tests,
        "then" => Word::Then,
        "true" => Word::True,
        "type" => Word::Type,
        _ => return None,
    })
}

fn punctuation(rest: &str) -> (Kind, usize) {
    match rest.as_bytes() {
        [b'/', b'/' | b'*', ..] | [b'#', ..] => (Kind::Invalid, line_length(rest)),
        [b'|', b'>', ..] => (Kind::Invalid, 2),
        [b'.', b'.', b'.', ..] => (Kind::Ellipsis, 3),
        [b'.', b'.', ..] => (Kind::Range, 2),
        [b'-', b'>', ..] => (Kind::Arrow, 2),
        [b'=', b'>', ..] => (Kind::FatArrow, 2),
        [b'|', b'|', ..] => (Kind::Operator(Operator::Or), 2),
        [b'&', b'&', ..] => (Kind::Operator(Operator::And), 2),
        [b'=', b'=', ..] => (Kind::Operator(Operator::Equal), 2),
        [b'!', b'=', ..] => (Kind::Operator(Operator::NotEqual), 2),
        [b'<', b'=', ..] => (Kind::Operator(Operator::LessEqual), 2),
        [b'>', b'=', ..] => (Kind::Operator(Operator::GreaterEqual), 2),
        [b':', b':', ..] => (Kind::Operator(Operator::Cons), 2),
        [b'+', b'+', ..] => (Kind::Operator(Operator::Join), 2),
        [b'<', ..] => (Kind::Operator(Operator::Less), 1),
        [b'>', ..] => (Kind::Operator(Operator::Greater), 1),
        [b'+', ..] => (Kind::Operator(Operator::Add), 1),
        [b'-', ..] => (Kind::Operator(Operator::Subtract), 1),
        [b'*', ..] => (Kind::Operator(Operator::Multiply), 1),
        [b'/', ..] => (Kind::Operator(Operator::Divide), 1),
        [b'%', ..] => (Kind::Operator(Operator::Remainder), 1),
        [b'"', ..] => (Kind::Quote, 1),
        [b'(', ..] => (Kind::Paren, 1),
        [b')', ..] => (Kind::CloseParen, 1),
        [b'[', ..] => (Kind::Bracket, 1),
        [b']', ..] => (Kind::CloseBracket, 1),
        [b'{', ..] => (Kind::Brace, 1),
        [b'}', ..] => (Kind::CloseBrace, 1),
        [b',', ..] => (Kind::Comma, 1),
        [b';', ..] => (Kind::Semicolon, 1),
        [b':', ..] => (Kind::Colon, 1),
        [b'.', ..] => (Kind::Dot, 1),
        [b'=', ..] => (Kind::Assign, 1),
        [b'|', ..] => (Kind::Bar, 1),
        [b'!', ..] => (Kind::Bang, 1),
        [b'\\', ..] => (Kind::Backslash, 1),
        [b'@', ..] => (Kind::At, 1),
        _ => (Kind::Invalid, rest.ceil_char_boundary(1)),
    }
}

/// Recovery trusts only brackets that pair up, so any doubt leaves all the open ones unpaired.
fn pair_brackets(tokens: &mut [Token], text: &str) {
    let mut open = Vec::new();
    for index in 0..tokens.len() {
        let Token { kind, span, .. } = tokens[index];
        let begins_declaration =
            matches!(kind, Kind::Word(Word::Export | Word::Func | Word::Pure | Word::Type))
                && text[..span.start as usize].ends_with('\n');
        if kind.closer().is_some() {
            open.push(index);
        } else if kind.is_closer()
            && let Some(opener) = open.pop_if(|opener| tokens[*opener].kind.closer() == Some(kind))
        {
            tokens[opener].partner = Some(index as u32);
        } else if kind.is_closer() || kind == Kind::Unclosed || begins_declaration {
            open.clear();
        }
    }
}
