//! Records. They are closed and structural, so reading a field waits until the record's type is
//! known.

use std::mem;

use world_core::Diagnostic;

use super::{
    Checker,
    explain::did_you_mean,
    infer::Expected,
    types::{Head, Type},
};
use crate::{
    source::listing,
    syntax::ast::{ExprId, Name},
};

pub(super) struct PendingField {
    record: Type,
    name: Name,
    ty: Type,
}

impl Checker<'_> {
    pub fn record_type(&mut self, mut fields: Vec<(Name, Type)>) -> Type {
        self.refuse_repeats("field", fields.iter().map(|(name, _)| *name));
        fields.sort_by_key(|(name, _)| &self.ast[name.symbol]);
        fields.dedup_by_key(|(name, _)| name.symbol);
        let layout = self.facts.types.layout(fields.iter().map(|(name, _)| name.symbol).collect());
        self.facts.types.apply(Head::Record(layout), fields.iter().map(|(_, ty)| *ty))
    }

    pub fn record(&mut self, fields: &[(Name, ExprId)], expected: Option<Expected>) -> Type {
        let typed = fields.iter().map(|&(name, value)| {
            let known = expected.and_then(|record| self.known_field(record.ty, name));
            (
                name,
                self.expr(value, known.map(|ty| Expected::new(ty, "the field has another type"))),
            )
        });
        let typed = typed.collect();
        self.record_type(typed)
    }

    pub fn update(&mut self, record: ExprId, fields: &[(Name, ExprId)]) -> Type {
        let record = self.infer(record);
        self.refuse_repeats("field", fields.iter().map(|(name, _)| *name));
        for &(name, value) in fields {
            let ty = self.field(record, name);
            self.check(value, Expected::new(ty, "an update keeps the field's type"));
        }
        record
    }

    fn known_field(&self, record: Type, name: Name) -> Option<Type> {
        let index = self.facts.types.field_index(self.ast, record, name.symbol)?;
        Some(self.facts.types.parts(record)?.1[index])
    }

    pub fn field(&mut self, record: Type, name: Name) -> Type {
        let record = self.facts.types.find(record);
        if self.facts.types.is_variable(record) {
            // The field's place is fixed when compiling, so all uses must agree on one record type.
            self.facts.types.pin(record);
            let ty = self.facts.types.variable(0);
            self.pending_fields.push(PendingField { record, name, ty });
            return ty;
        }
        self.known_field(record, name).unwrap_or_else(|| {
            if record != Type::ERROR && !self.report.is_full() {
                self.unknown_field(record, name);
            }
            Type::ERROR
        })
    }

    fn unknown_field(&mut self, record: Type, name: Name) {
        let field = &self.ast[name.symbol];
        let message = format!("`{}` has no field `{field}`", self.show(record));
        let diagnostic = Diagnostic::error("unknown-field", message).at(name.span.range(), "");
        self.error(match (self.facts.types.layout_of(record), self.facts.types.head(record)) {
            (Some(layout), _) => {
                let fields = self.facts.types[layout].iter().map(|&field| &self.ast[field]);
                let listed = format!("its fields are {}", listing(fields.clone()));
                diagnostic.help(did_you_mean(field, fields).unwrap_or(listed))
            }
            (_, Some(Head::Sum(_) | Head::Tuple)) => diagnostic.help("take it apart with `match`"),
            _ => diagnostic
                .help(format!("only records have fields; call a function as `{field}(x)`")),
        });
    }

    /// Resolves the fields that were waiting. Each may tell the type of another's record.
    pub fn settle_fields(&mut self) {
        while !self.pending_fields.is_empty() && self.facts.types.spend(self.pending_fields.len()) {
            let waiting = mem::take(&mut self.pending_fields);
            let before = waiting.len();
            for pending in waiting {
                let record = self.facts.types.find(pending.record);
                if self.facts.types.is_variable(record) {
                    self.pending_fields.push(pending);
                } else {
                    let found = self.field(record, pending.name);
                    let expected = Expected::new(pending.ty, "the field is used as another type");
                    self.agree(expected, found, pending.name.span);
                }
            }
            if self.pending_fields.len() == before {
                break;
            }
        }
        // Another error may be why the type is unknown.
        if let Some(PendingField { name, .. }) = mem::take(&mut self.pending_fields).first()
            && self.report.error_count() == 0
        {
            let message =
                format!("cannot tell which record `{}` is a field of", &self.ast[name.symbol]);
            let diagnostic = Diagnostic::error("unknown-record", message)
                .at(name.span.range(), "")
                .help("write the type, as in `let f: Point -> int = \\p. p.x`");
            self.error(diagnostic);
        }
    }
}
