//! Where toolchains keep their programs, caches and credentials. This is all that World knows of them.

use crate::secrets::scrub;

pub type Scrub = fn(&[u8]) -> Vec<u8>;

/// Shown copy-on-write if it exists.
pub struct Place {
    /// Relative to HOME. `.cache`, `.config` and `.local/share` follow their XDG variables.
    pub path: &'static str,
    /// A variable that moves it, and the path from there. It is set inside too.
    pub variable: Option<(&'static str, &'static str)>,
    /// Absent inside, even if they are made during the run.
    pub hidden: &'static [&'static str],
    pub scrubbed: &'static [(&'static str, Scrub)],
}

/// A settings file outside those places. The sandbox gets a copy without credentials.
pub struct Settings {
    pub paths: &'static [&'static str],
    /// It moves the file, and leads to the copy.
    pub variable: &'static str,
}

const fn at(path: &'static str) -> Place {
    Place { path, variable: None, hidden: &[], scrubbed: &[] }
}

const fn moved(path: &'static str, variable: &'static str) -> Place {
    Place { variable: Some((variable, "")), ..at(path) }
}

pub const PLACES: &[Place] = &[
    Place {
        hidden: &["credentials", "credentials.toml"],
        scrubbed: &[("config", scrub::settings), ("config.toml", scrub::settings)],
        ..moved(".cargo", "CARGO_HOME")
    },
    moved(".rustup", "RUSTUP_HOME"),
    Place { hidden: &["_logs"], ..moved(".npm", "npm_config_cache") },
    Place { hidden: &[".npmrc"], ..moved(".nvm", "NVM_DIR") },
    moved(".local/share/fnm", "FNM_DIR"),
    moved(".volta", "VOLTA_HOME"),
    moved(".local/share/pnpm", "PNPM_HOME"),
    at(".cache/pnpm"),
    at(".cache/yarn"),
    at(".cache/node"),
    at(".cache/node-gyp"),
    moved(".pyenv", "PYENV_ROOT"),
    moved(".cache/pip", "PIP_CACHE_DIR"),
    moved(".cache/uv", "UV_CACHE_DIR"),
    Place {
        hidden: &["credentials"],
        scrubbed: &[("uv.toml", scrub::settings)],
        ..at(".config/uv")
    },
    moved(".local/share/uv/python", "UV_PYTHON_INSTALL_DIR"),
    moved(".local/share/uv/tools", "UV_TOOL_DIR"),
    at(".local/share/pipx"),
    at(".local/pipx"),
    moved(".cache/pre-commit", "PRE_COMMIT_HOME"),
    at(".local/bin"),
    at(".local/lib"),
    Place { variable: Some(("GOPATH", "pkg")), ..at("go/pkg") },
    moved("go/pkg/mod", "GOMODCACHE"),
    moved(".cache/go-build", "GOCACHE"),
    Place {
        hidden: &["settings-security.xml", ".gradle-enterprise", ".develocity"],
        scrubbed: &[("settings.xml", scrub::maven)],
        ..at(".m2")
    },
    Place { variable: Some(("GRADLE_USER_HOME", "caches")), ..at(".gradle/caches") },
    Place { variable: Some(("GRADLE_USER_HOME", "wrapper")), ..at(".gradle/wrapper") },
    at(".sdkman/candidates"),
    moved(".asdf", "ASDF_DATA_DIR"),
    moved(".local/share/mise", "MISE_DATA_DIR"),
    at(".local/share/claude"),
];

pub const SETTINGS: &[Settings] = &[
    Settings { paths: &[".npmrc"], variable: "NPM_CONFIG_USERCONFIG" },
    Settings { paths: &[".config/pip/pip.conf", ".pip/pip.conf"], variable: "PIP_CONFIG_FILE" },
    Settings { paths: &[".config/go/env"], variable: "GOENV" },
];

/// In npm's, pip's, cargo's and git's settings, these name a file of certificate authorities.
pub const AUTHORITY_SETTINGS: &[&str] = &["cafile", "cert", "cainfo", "sslCAInfo"];

/// A folder on PATH is shown with the installation around it, if the folder above holds one of these.
/// Otherwise it is shown alone, since the folder above may be anything.
pub const INSTALLATION_MARKS: &[&str] = &[
    "pyvenv.cfg",
    "conda-meta",
    "lib/node_modules",
    "include/node",
    "pkg/tool",
    "lib/jvm.cfg",
    "lib/rustlib",
    "boot",
    "Cellar",
    ".package-lock.json",
];

/// Passed in if set, without any password in an address. Each is a setting, not a secret.
pub const VARIABLES: &[&str] = &[
    "PATH",
    "USER",
    "LOGNAME",
    "SHELL",
    "TZ",
    "LANG",
    "LANGUAGE",
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "EDITOR",
    "VISUAL",
    "PAGER",
    "CI",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "PKG_CONFIG_PATH",
    "RUSTUP_TOOLCHAIN",
    "RUSTFLAGS",
    "RUSTDOCFLAGS",
    "RUST_BACKTRACE",
    "CARGO_TARGET_DIR",
    "CARGO_INCREMENTAL",
    "CARGO_NET_OFFLINE",
    "NODE_ENV",
    "NODE_OPTIONS",
    "npm_config_registry",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYENV_VERSION",
    "PYTHONPATH",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONUNBUFFERED",
    "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "GOROOT",
    "GOFLAGS",
    "GOPROXY",
    "GOPRIVATE",
    "GOSUMDB",
    "GOTOOLCHAIN",
    "CGO_ENABLED",
    "JAVA_HOME",
    "MAVEN_HOME",
];
