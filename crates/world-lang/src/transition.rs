//! What a broker holds: a program that is fit to publish.

use std::collections::BTreeMap;

use world_core::Diagnostic;

use crate::{
    Failure, Limits, Main, Options, Program, Report, Source, check::types::Type,
    syntax::ast::FunctionId,
};

/// One file that imports only from `std/`, and exports `main(string) -> string` with no effects.
/// Compile it once, and call it from any number of threads.
#[derive(Debug)]
pub struct Transition {
    program: Program,
    main: FunctionId,
}

impl Transition {
    pub fn compile(source: Source) -> Result<Self, Report> {
        Self::of(Program::standalone(source)?)
    }

    /// It may also import these modules, given by path.
    pub fn link(source: Source, modules: &BTreeMap<String, String>) -> Result<Self, Report> {
        if modules.is_empty() {
            return Self::compile(source);
        }
        Self::of(Program::compile(source, &mut |import| {
            let text = modules.get(import.path).ok_or("it is not among the given modules")?;
            Ok(Source::new(import.file_name(), text))
        })?)
    }

    fn of(program: Program) -> Result<Self, Report> {
        let main = program.main()?.function;
        let (declaration, signature) = (&program.ast[main], program.facts.signature(main));
        let diagnostic = if let Some(effect) = declaration.effects.first() {
            Diagnostic::error("effect", "a transition has no effects")
                .at(effect.span.range(), "")
                .help("return what should be done as data, in the plan")
        } else if signature.params != [Type::STRING] || signature.returns != Type::STRING {
            Diagnostic::error("main", "a transition's `main` takes a string and returns one")
                .at(declaration.signature.range(), "")
        } else {
            return Ok(Self { program, main });
        };
        Err(program.refuse(diagnostic))
    }

    /// The same input and limits always give the same answer, within one semantics epoch.
    pub fn call(&self, input: &str, limits: Limits) -> Result<String, Failure> {
        let main = Main { program: &self.program, function: self.main };
        let outcome = main.run(input, Options { limits, check_contracts: false });
        outcome.value.map(Option::unwrap_or_default)
    }

    /// For its warnings, rows and proofs.
    pub fn program(&self) -> &Program {
        &self.program
    }
}
