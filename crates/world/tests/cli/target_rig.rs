//! A rig with one target named `t`, and a private Docker engine for it if the test wants one.

use std::{
    fs,
    ops::Deref,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    rig::{Rig, Running, eventually, skip, tests_run_as_root, tool},
    support::Seen,
};

pub struct Lab<'a> {
    rig: &'a Rig,
    pub engine: Option<&'a Engine>,
}

/// It has its own mounts, network and processes, and its socket is never the default one.
pub struct Engine {
    pub image: String,
    programs: PathBuf,
    folder: TempDir,
    daemon: Child,
}

impl<'a> Lab<'a> {
    pub fn new(rig: &'a Rig, engine: Option<&'a Engine>) -> Self {
        // Even a test without an engine must not find the machine's own.
        let socket = engine.map_or(rig.top.join("no-engine"), Engine::socket);
        rig.export("DOCKER_HOST", format!("unix://{}", socket.display()));
        rig.export("MARK", rig.marker());
        rig.export("DRIVER", engine.map_or_default(|engine| format!("--image {}", engine.image)));
        Self { rig, engine }
    }

    #[track_caller]
    pub fn create(&self, flags: &str) {
        self.sh(&format!("world target create t $DRIVER {flags}"));
    }

    /// `world target`, with these words.
    pub fn target(&self, words: &str) -> Seen {
        self.try_sh(&format!("world target {words}"))
    }

    /// The script's `$0` is the rig's marker.
    pub fn exec_command(&self, script: &str) -> Command {
        let mut command = self.command("world");
        command.args(["target", "exec", "t", "--", "sh", "-ec", script, &self.marker()]);
        command
    }

    pub fn try_exec(&self, script: &str) -> Seen {
        self.exec_command(script).output().unwrap().into()
    }

    #[track_caller]
    pub fn exec(&self, script: &str) -> String {
        self.try_exec(script).succeeded()
    }

    /// Waits for the script to print `ready`.
    #[track_caller]
    pub fn start_exec(&self, script: &str) -> Running {
        let mut running = Running::spawn(&mut self.exec_command(script));
        assert_eq!(running.line(), "ready");
        running
    }

    #[track_caller]
    pub fn show(&self) -> Value {
        serde_json::from_str(&self.target("show t --json").succeeded()).unwrap()
    }

    #[track_caller]
    pub fn last_run(&self) -> Value {
        self.show()["runs"].as_array().unwrap().last().unwrap().clone()
    }

    /// Stops the target, verifies its latest bundle and unpacks it. Returns `run.json`.
    #[track_caller]
    pub fn seal(&self) -> Value {
        self.sh("world target stop t --bundle $TOP/b.tar; world key > $TOP/key; cd /; world verify $TOP/b.tar --key $TOP/key
                 rm -rf $TOP/b; mkdir $TOP/b; tar -xf $TOP/b.tar -C $TOP/b");
        self.record("run.json").parse().unwrap()
    }

    /// Of the bundle that was last unpacked.
    #[track_caller]
    pub fn record(&self, name: &str) -> String {
        fs::read_to_string(self.top.join("b").join(name)).unwrap()
    }

    pub fn observed(&self, signal: &str) -> Vec<Value> {
        let text = self.record("observations.jsonl");
        text.lines()
            .map(|line| line.parse::<Value>().unwrap())
            .filter(|line| line["signal"] == signal)
            .collect()
    }

    /// Each process of this rig's `world`, in any role, with its first argument.
    pub fn own_processes(&self) -> Vec<(i32, String)> {
        let own = fs::read_dir("/proc").unwrap().flatten().filter_map(|process| {
            fs::read_link(process.path().join("exe"))
                .ok()
                .filter(|exe| exe.starts_with(&self.top))?;
            let line = fs::read_to_string(process.path().join("cmdline")).ok()?;
            Some((process.file_name().to_str()?.parse().ok()?, line.split('\0').next()?.to_owned()))
        });
        own.collect()
    }

    /// Says whether there was one.
    pub fn kill_supervisor(&self) -> bool {
        let found = self.own_processes().into_iter().find(|(_, role)| role == "world-supervisor");
        found
            .and_then(|(id, _)| Pid::from_raw(id))
            .is_some_and(|id| kill_process(id, Signal::KILL).is_ok())
    }

    /// No process, mount or container.
    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        assert_eq!(self.marked_processes(), 0);
        // World's own may still be on their way out.
        eventually(|| self.own_processes().is_empty());
        let top = self.top.to_str().unwrap();
        assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(top));
        if let Some(engine) = self.engine {
            assert_eq!(engine.docker("ps -aq") + &engine.docker("volume ls -q"), "");
            assert!(
                !fs::read_to_string(format!("/proc/{}/mountinfo", engine.daemon.id()))
                    .unwrap()
                    .contains(top)
            );
        }
    }
}

impl Deref for Lab<'_> {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        self.rig
    }
}

impl Drop for Lab<'_> {
    fn drop(&mut self) {
        self.try_sh("for name in $(world target ls | sed -n 's/@.*//p'); do world target destroy $name; done");
    }
}

impl Engine {
    /// With one image, of BusyBox alone.
    pub fn start() -> Option<Self> {
        if !tests_run_as_root() {
            skip("a private Docker engine needs root");
            return None;
        }
        let programs = tool("engines/docker")?;
        let folder =
            tempfile::Builder::new().prefix("world-engine-").tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let script = r#"mount -t tmpfs tmpfs /run; case $PATH in /opt/*) ;; *) mount -t tmpfs tmpfs /opt ;; esac
            echo "{\"deprecated-key-path\": \"$PWD/key.json\"}" > daemon.json
            dockerd --config-file daemon.json --data-root $PWD/data --exec-root $PWD/exec --pidfile $PWD/pid -H unix://$PWD/socket \
              --group 61234 --iptables=false --ip-forward=false --ip-masq=false --bridge=none 2> log & wait"#;
        let mut command = Command::new("setpriv");
        command.args("--pdeathsig KILL unshare --net --mount --pid --fork --kill-child --mount-proc sh -ec".split(' ')).arg(script);
        command.env_clear().env(
            "PATH",
            format!("{0}/usr/bin:{0}/usr/sbin:/usr/bin:/bin:/usr/sbin", programs.display()),
        );
        let daemon = command
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut engine = Self { image: String::new(), programs, folder, daemon };
        eventually(|| engine.socket().exists() && engine.shell("docker version").status == Some(0));
        let import = "mkdir -p image/bin image/etc; cp $PROGRAMS/bin/busybox image/bin; echo busybox > image/etc/system
                      for name in $(image/bin/busybox --list); do test -e image/bin/$name || ln -s busybox image/bin/$name; done
                      tar -C image -c . | docker import -c 'ENV FROM_IMAGE=yes' - plain:latest";
        engine.image = engine.shell(import).succeeded().trim().into();
        Some(engine)
    }

    #[track_caller]
    pub fn docker(&self, words: &str) -> String {
        self.shell(&format!("docker {words}")).succeeded()
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    fn shell(&self, script: &str) -> Seen {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(&self.folder)
            .env_clear()
            .env("HOME", self.folder.path());
        command
            .env("PATH", format!("{}/usr/bin:/usr/bin:/bin", self.programs.display()))
            .env("PROGRAMS", &self.programs);
        command
            .env("DOCKER_HOST", format!("unix://{}", self.socket().display()))
            .output()
            .unwrap()
            .into()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shell("docker ps -aq | xargs -r docker rm -fv");
        let _ = self.daemon.kill();
        let _ = self.daemon.wait();
        // Its processes die a moment later, and may write until then.
        let _ = (0..100).find(|_| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            fs::remove_dir_all(self.folder.path()).is_ok()
        });
    }
}

/// One field of each item.
pub fn each(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
