//! Names for the hosts that common tools need.

const CRATES: &[&str] =
    &["crates.io", "index.crates.io", "static.crates.io", "static.rust-lang.org"];
const NPM: &[&str] = &["registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com"];
const PYPI: &[&str] = &["pypi.org", "files.pythonhosted.org"];
const GO: &[&str] = &["proxy.golang.org", "sum.golang.org"];
const MAVEN: &[&str] = &["repo.maven.apache.org", "repo1.maven.org"];
const GITHUB: &[&str] =
    &["github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com"];
const ANTHROPIC: &[&str] = &["api.anthropic.com"];
const OPENAI: &[&str] = &["api.openai.com", "chatgpt.com"];

pub const PRESETS: &[(&str, &[&[&str]])] = &[
    ("crates", &[CRATES]),
    ("npm", &[NPM]),
    ("pypi", &[PYPI]),
    ("go", &[GO]),
    ("maven", &[MAVEN]),
    ("registries", &[CRATES, NPM, PYPI, GO, MAVEN]),
    ("github", &[GITHUB]),
    ("anthropic", &[ANTHROPIC]),
    ("openai", &[OPENAI]),
    ("models", &[ANTHROPIC, OPENAI]),
];
