//! A project, a HOME and a store in a temporary folder, used as root or as an unprivileged user.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddrV4},
    os::{
        fd::OwnedFd,
        unix::{
            fs::{MetadataExt, PermissionsExt},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;
use world_sandbox::files::Folder;

use crate::support::{Seen, WORLD};

/// It needs no entry in `/etc/passwd`.
const UNPRIVILEGED_ID: u32 = 61_234;

/// Makes two tests of each function: one as root, and one as an unprivileged user.
macro_rules! as_each_user {
    ($($(#[$attribute:meta])* fn $name:ident($rig:ident) $body:block)*) => {$(
        $(#[$attribute])*
        mod $name {
            use super::*;

            fn check($rig: &Rig) $body

            #[test]
            fn as_root() {
                Rig::for_root().iter().for_each(check);
            }

            #[test]
            fn as_user() {
                check(&Rig::for_user());
            }
        }
    )*};
}

pub struct Rig {
    pub top: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    pub is_root: bool,
    /// Set when the tests run as root and this rig must not.
    uid: Option<u32>,
    env: Mutex<Vec<(String, String)>>,
    _folder: TempDir,
}

/// Says why a test cannot run here. In CI that is a failure.
pub fn skip(reason: &str) {
    assert!(env::var_os("CI").is_none(), "this test cannot be skipped in CI: {reason}");
    let test = thread::current().name().unwrap_or_default().to_owned();
    // Past the harness, which would swallow it.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {reason}");
}

fn installed(path: &str) -> Option<PathBuf> {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools").join(path).canonicalize().ok()
}

/// A tool that only conda-forge has, for a test that has another way too. CI must have it.
pub fn conda_tool(path: &str) -> Option<PathBuf> {
    if env::var_os("CI").is_some() { tool(path) } else { installed(path) }
}

/// Something that `scripts/install-tools` put in place.
pub fn tool(path: &str) -> Option<PathBuf> {
    let found = installed(path);
    if found.is_none() {
        skip(&format!("it needs {path}, which scripts/test installs"));
    }
    found
}

pub fn tests_run_as_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl Rig {
    pub fn for_root() -> Option<Self> {
        if !tests_run_as_root() {
            skip("it needs root");
        }
        tests_run_as_root().then(|| Self::new(true, None))
    }

    pub fn for_user() -> Self {
        Self::new(false, tests_run_as_root().then_some(UNPRIVILEGED_ID))
    }

    /// For a test that needs the checkout, where the unprivileged user may not be able to go.
    pub fn for_self() -> Self {
        Self::new(tests_run_as_root(), None)
    }

    /// Another rig, for the same user.
    pub fn sibling(&self) -> Self {
        Self::new(self.is_root, self.uid)
    }

    fn new(is_root: bool, uid: Option<u32>) -> Self {
        // Not /tmp, which is often in memory.
        let folder = tempfile::Builder::new().prefix("world-test-").tempdir_in("/var/tmp").unwrap();
        let top = folder.path().canonicalize().unwrap();
        let (home, project) = (top.join("home"), top.join("home/code/project"));
        // The checkout may lie where the unprivileged user cannot go. A child makes any copy, since
        // a file that this process had open for writing during another thread's fork cannot be executed.
        fs::create_dir(top.join("bin")).unwrap();
        if fs::hard_link(WORLD, top.join("bin/world")).is_err() {
            assert!(Command::new("cp").arg(WORLD).arg(top.join("bin")).status().unwrap().success());
        }
        std::os::unix::fs::chown(&top, uid, uid).unwrap();
        let rig = Self { top, home, project, is_root, uid, env: Mutex::default(), _folder: folder };
        assert!(
            rig.command("mkdir")
                .arg("-p")
                .arg(&rig.project)
                .current_dir("/")
                .status()
                .unwrap()
                .success()
        );
        rig
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.project).stdin(Stdio::null()).env_clear();
        command.env(
            "PATH",
            format!("{}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin", self.top.display()),
        );
        command.env("HOME", &self.home).env("TOP", &self.top).env("LC_ALL", "C.UTF-8");
        command.envs(self.env.lock().unwrap().clone());
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    /// Sets a variable for every later command.
    pub fn export(&self, name: &str, value: impl ToString) {
        self.env.lock().unwrap().push((name.into(), value.to_string()));
    }

    /// Puts folders in HOME at the front of PATH.
    pub fn add_to_path(&self, folders: &[&str]) {
        let folders: String =
            folders.iter().map(|folder| format!("{}:", self.home.join(folder).display())).collect();
        self.export("PATH", format!("{folders}{}", self.sh("printf %s \"$PATH\"")));
    }

    /// Gives the rig's user a file or folder at a path in HOME, sharing its files if the disk allows.
    pub fn install(&self, source: impl AsRef<Path>, path: &str) {
        let script = r#"mkdir -p "$(dirname "$2")"; cp -alT "$1" "$2" 2>/dev/null || { rm -rf "$2"; cp -aT "$1" "$2"; }
                        test -z "$4" || find "$3" -type d -user 0 -exec chown "$4:$4" {} +"#;
        let mut command = Command::new("sh");
        command.args(["-ec", script, "sh"]).args([
            source.as_ref(),
            &self.home.join(path),
            &self.home,
        ]);
        Seen::from(command.arg(self.uid.map_or_default(|uid| uid.to_string())).output().unwrap())
            .succeeded();
    }

    /// Runs a shell script on the host, with `world` on its PATH.
    pub fn try_sh(&self, script: &str) -> Seen {
        self.command("sh").args(["-ec", &format!("umask 022\n{script}")]).output().unwrap().into()
    }

    /// Like [`Rig::try_sh`], but it must succeed. Returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).succeeded()
    }

    pub fn world(&self, args: &[&str]) -> Seen {
        self.command("world").args(args).output().unwrap().into()
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(
            &self.world(&[&args[..1], &["--json"], &args[1..]].concat()).succeeded(),
        )
        .unwrap()
    }

    /// The arguments of a `world run` of a shell script.
    pub fn run_args(flags: &[&str], script: &str) -> Vec<String> {
        [&["run"], flags, &["--", "sh", "-ec", &format!("umask 022\n{script}")]]
            .concat()
            .into_iter()
            .map(String::from)
            .collect()
    }

    pub fn try_run(&self, flags: &[&str], script: &str) -> Seen {
        self.command("world").args(Self::run_args(flags, script)).output().unwrap().into()
    }

    /// Runs a script in the named workspace. It must succeed.
    #[track_caller]
    pub fn run(&self, workspace: &str, script: &str) -> String {
        self.try_run(&["-w", workspace], script).succeeded()
    }

    /// Starts a script in a sandbox, and waits for it to print `ready`.
    #[track_caller]
    pub fn start(&self, flags: &[&str], script: &str) -> Running {
        let mut running = Running::spawn(self.command("world").args(Self::run_args(flags, script)));
        assert_eq!(running.line(), "ready");
        running
    }

    /// `diff --json`, as `kind path` lines.
    #[track_caller]
    pub fn changes(&self, args: &[&str]) -> Vec<String> {
        let diff = self.json(&[&["diff"], args].concat());
        let line = |change: &Value| {
            format!("{} {}", change["kind"].as_str().unwrap(), change["path"].as_str().unwrap())
        };
        diff["changes"].as_array().unwrap().iter().map(line).collect()
    }

    pub fn names(&self) -> Vec<String> {
        let listed = self.json(&["ls"]);
        listed["workspaces"]
            .as_array()
            .unwrap()
            .iter()
            .map(|workspace| workspace["name"].as_str().unwrap().into())
            .collect()
    }

    /// The data of the latest entry of this kind.
    #[track_caller]
    pub fn last_entry(&self, kind: &str) -> Value {
        self.entries(kind).pop().unwrap()["data"].clone()
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    pub fn state(&self) -> PathBuf {
        fs::read_dir(self.home.join(".local/share/world/projects"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
    }

    /// Whether any file in World's state holds this text.
    pub fn state_holds(&self, text: &str) -> bool {
        !self
            .command("grep")
            .args(["-rlsaF", "-D", "skip", text])
            .arg(self.state())
            .output()
            .unwrap()
            .stdout
            .is_empty()
    }

    /// Every path in the project, with its mode and content.
    pub fn tree(&self) -> BTreeMap<PathBuf, String> {
        let mut found = BTreeMap::new();
        describe(&self.project, Path::new(""), &mut found);
        found
    }

    /// A word that no other test's processes have in their command line.
    pub fn marker(&self) -> String {
        format!("marker-{}", self.top.file_name().unwrap().display())
    }

    /// How many processes were started with [`Rig::marker`] as an argument.
    pub fn marked_processes(&self) -> usize {
        let lines = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .flat_map(|process| fs::read_to_string(process.path().join("cmdline")));
        lines.filter(|line| line.split('\0').any(|word| word == self.marker())).count()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = Folder::open("/var/tmp").unwrap().remove_all(self.top.file_name().unwrap());
    }
}

fn describe(root: &Path, folder: &Path, found: &mut BTreeMap<PathBuf, String>) {
    for entry in fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
        let (path, full, metadata) =
            (folder.join(entry.file_name()), entry.path(), entry.metadata().unwrap());
        let locked = !tests_run_as_root() && !metadata.is_symlink();
        let set_mode = |mode| {
            locked.then(|| fs::set_permissions(&full, fs::Permissions::from_mode(mode)).unwrap())
        };
        set_mode(metadata.mode() | 0o500);
        let content = if metadata.is_symlink() {
            format!("-> {:?}", fs::read_link(&full).unwrap())
        } else if metadata.is_file() {
            fs::read(&full).unwrap().escape_ascii().to_string()
        } else if metadata.is_dir() {
            describe(root, &path, found);
            "folder".into()
        } else {
            "special".into()
        };
        set_mode(metadata.mode());
        found.insert(path, format!("{:o} {content}", metadata.mode() & 0o7777));
    }
}

/// A process that the test talks to line by line. It is killed if the test fails.
pub struct Running {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(
            self.output.read_line(&mut line).unwrap() > 0,
            "it ended early:\n{}",
            self.finish()
        );
        line.trim_end().into()
    }

    pub fn say(&self, line: impl std::fmt::Display) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Lets a script that waits in `read` go on.
    pub fn proceed(&mut self) {
        self.say("");
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn finish(&mut self) -> Seen {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.output.read_to_string(&mut stdout).unwrap();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        Seen { stdout, stderr, status: self.child.wait().unwrap().code() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Seen {
    /// Returns the output.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.status, Some(0), "\n{self}");
        self.stdout
    }

    /// Checks the status, and that the output or the errors say this.
    #[track_caller]
    pub fn ended(&self, status: i32, saying: &str) {
        assert!(
            self.status == Some(status) && self.to_string().contains(saying),
            "expected {status} and {saying:?}:\n{self}"
        );
    }
}

/// For what happens in another process and announces itself in no other way.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(30), "it never came to hold");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A loopback port that refuses connections, and is the test's own while the socket lives.
pub fn closed_port() -> (OwnedFd, u16) {
    use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
    let socket =
        net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)
            .unwrap();
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = SocketAddrV4::try_from(net::getsockname(&socket).unwrap()).unwrap().port();
    (socket, port)
}
