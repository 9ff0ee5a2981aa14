//! A generated project, and the means to time commands in it.

use std::{
    cell::Cell,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

pub struct Bench {
    top: TempDir,
    project: PathBuf,
    /// Numbers the stores and copies. None is deleted until the end: ext4 is slow to reuse freed inodes.
    generation: Cell<u32>,
    env: Vec<(&'static str, PathBuf)>,
}

impl Bench {
    /// Distinct text files of 4 KB on average, 25 to a folder.
    pub fn with_files(count: usize) -> Self {
        let top = tempfile::tempdir_in("/var/tmp").unwrap();
        let (project, mut random) = (top.path().join("project"), 1u64);
        let mut next = move || {
            random = random
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            random >> 33
        };
        for number in 0..count {
            let folder = project.join(format!("d{}/d{}", number / 500, number / 25 % 20));
            fs::create_dir_all(&folder).unwrap();
            let lines: String = (0..1 + next() % 246)
                .map(|_| format!("int v{:010} = {:012};\n\n", next(), next()))
                .collect();
            fs::write(folder.join(format!("f{number}.c")), lines).unwrap();
        }
        let bench = Self { top, project, generation: Cell::new(0), env: Vec::new() };
        bench.shell("mkdir ~; sync -f .");
        bench
    }

    /// A copy of a fetched project, with the Rust that built this benchmark.
    pub fn with_real_project(name: &str) -> Self {
        let fetched = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../target/tools/projects")
            .canonicalize()
            .unwrap();
        let toolchain = Path::new(env!("CARGO")).parent().unwrap();
        let bench = Self {
            env: vec![
                ("FETCHED", fetched),
                ("PATH", format!("{}:{}", toolchain.display(), search_path()).into()),
            ],
            ..Self::with_files(1)
        };
        bench.shell(&format!(
            "rm -r d0; cp -rT $FETCHED/{name} .; cp -r $FETCHED/cargo-home ~/.cargo"
        ));
        bench
    }

    /// From start to exit. The words are split at spaces, and no shell is involved.
    pub fn time(&self, line: &str) -> Duration {
        let mut command = self.command(line.split(' '));
        // Lets the kernel finish tearing down the last sandbox, whichever tool made it.
        thread::sleep(Duration::from_millis(15));
        let started = Instant::now();
        let status = command.status().unwrap();
        let elapsed = started.elapsed();
        assert!(status.success(), "{line}: {status}");
        elapsed
    }

    pub fn first_run(&self) -> Duration {
        self.forget();
        self.time("world run -- true")
    }

    pub fn copy(&self) -> Duration {
        self.shell("sync -f .");
        let copy = format!("../copy-{}", self.generation.get());
        self.time(&format!("cp -a . {copy}")) + self.time(&format!("sync -f {copy}"))
    }

    /// Starts on an empty store, with nothing waiting to be written.
    pub fn forget(&self) {
        self.generation.set(self.generation.get() + 1);
        self.shell("sync -f .");
    }

    pub fn edit_one_file(&self) {
        fs::File::options()
            .append(true)
            .open(self.project.join("d3/d3/f1575.c"))
            .unwrap()
            .write_all(b"\n")
            .unwrap();
    }

    pub fn peak_mib(&self, line: &str) -> u64 {
        peak_mib(&mut self.command(line.split(' ')))
    }

    pub fn shell(&self, script: &str) {
        assert!(
            self.command(["sh", "-ec", script].into_iter()).status().unwrap().success(),
            "{script}"
        );
    }

    pub fn command<'a>(&self, mut words: impl Iterator<Item = &'a str>) -> Command {
        let path = search_path();
        // Found beforehand, so that neither tool pays for the search.
        let program = words.next().unwrap();
        let mut command = Command::new(
            path.split(':')
                .rev()
                .map(|folder| Path::new(folder).join(program))
                .find(|file| file.exists())
                .expect(program),
        );
        command
            .args(words)
            .current_dir(&self.project)
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.top.path().join("home"));
        command.env("WORLD_HOME", self.top.path().join(format!("state-{}", self.generation.get())));
        command
            .envs(self.env.clone())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }
}

/// The peak resident memory of the command's own process.
pub fn peak_mib(command: &mut Command) -> u64 {
    let mut child = command.spawn().unwrap();
    let mut peak_kib = 0;
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let now = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
        peak_kib = now.unwrap_or(peak_kib);
        thread::sleep(Duration::from_micros(200));
    }
    u64::div_ceil(peak_kib, 1024)
}

pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

pub fn world() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("world")
}

fn search_path() -> String {
    format!("/usr/bin:/bin:{}", world().parent().unwrap().display())
}

/// The median of each, in milliseconds. They take turns, so that a drifting machine treats them alike.
pub fn in_turn<const N: usize>(rounds: usize, work: [&dyn Fn() -> Duration; N]) -> [f64; N] {
    let rounds: Vec<[Duration; N]> = (0..rounds).map(|_| work.map(|one| one())).collect();
    std::array::from_fn(|which| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[which]).collect();
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1000.0
    })
}

pub fn median_ms(rounds: usize, work: &dyn Fn() -> Duration) -> f64 {
    in_turn(rounds, [work])[0]
}

pub fn report(work: &str, world_ms: f64, peer: &str, peer_ms: f64, target: &str) {
    let target = if target.is_empty() { String::new() } else { format!(" (target {target})") };
    println!(
        "{work}: {world_ms:.3} ms; {peer} {peer_ms:.3} ms; ratio {:.3}{target}",
        world_ms / peer_ms
    );
}
