//! Runs in workspaces, through the command line.

use crate::bench::{Bench, in_turn, median_ms, report};

pub const BUBBLEWRAP: &str = "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind . /mnt true";
pub const RUN: &str = "world run -- true";

pub fn start() {
    let bench = Bench::with_files(50);
    bench.time(RUN);
    let [world, peer] = in_turn(200, [&|| bench.time(RUN), &|| bench.time(BUBBLEWRAP)]);
    report("`true` in 50 files", world, "bubblewrap", peer, "2.5");
    let [world, peer] =
        in_turn(200, [&|| bench.time("world run -w named -- true"), &|| bench.time(BUBBLEWRAP)]);
    report("the same, continuing a workspace", world, "bubblewrap", peer, "");

    bench.shell(
        "cd ~; mkdir -p .cargo .rustup .npm .pyenv .cache/pip .local/bin; git init -q ../project",
    );
    let [world, peer] = in_turn(200, [&|| bench.time(RUN), &|| bench.time(BUBBLEWRAP)]);
    report(
        "the same in a git repository, with six toolchain folders",
        world,
        "bubblewrap",
        peer,
        "2.5",
    );
}

pub fn fork() {
    let bench = Bench::with_files(20_000);
    let [world, peer] = in_turn(5, [&|| bench.first_run(), &|| bench.copy()]);
    report("first `true` in 20,000 files", world, "`cp -a && sync -f`", peer, "1.25");
    let [world, peer] = in_turn(100, [&|| bench.time(RUN), &|| bench.time(BUBBLEWRAP)]);
    report("later ones", world, "bubblewrap", peer, "10");
    let after_edit = || {
        bench.edit_one_file();
        bench.time(RUN)
    };
    let [world, peer] = in_turn(40, [&after_edit, &|| bench.time(BUBBLEWRAP)]);
    report("later ones, each after an edit", world, "bubblewrap", peer, "10");
    bench.forget();
    println!(
        "peak memory: {} MiB the first time, {} MiB later (target 50)",
        bench.peak_mib(RUN),
        bench.peak_mib(RUN)
    );

    for (files, pattern) in [(1, "d0/d0/f0.c"), (1000, "d[0-1]/*/*.c")] {
        bench.shell(&format!("world run -q -w edits -- sh -c 'sed -i 1s/^/edited/ {pattern}'"));
        let [diff, apply, undo] = in_turn(
            9,
            [&|| bench.time("world diff"), &|| bench.time("world apply"), &|| {
                bench.time("world undo")
            }],
        );
        println!("{files} changed: diff {diff:.1} ms, apply {apply:.1} ms, undo {undo:.1} ms");
    }

    bench.shell("mkdir ../ignored; mv d* ../ignored; mv ../ignored .; echo ignored > .gitignore");
    bench.time(RUN);
    let [world, peer] = in_turn(40, [&|| bench.time(RUN), &|| bench.time(BUBBLEWRAP)]);
    report("`true` with the 20,000 in an ignored folder", world, "bubblewrap", peer, "");
}

pub fn scale() {
    for files in [20_000, 200_000] {
        let bench = Bench::with_files(files);
        let (first, later) =
            (median_ms(3, &|| bench.first_run()), median_ms(11, &|| bench.time(RUN)));
        let each = |ms: f64| ms * 1000.0 / files as f64;
        println!(
            "{files} files: first {first:.0} ms ({:.1} µs a file), later {later:.1} ms ({:.2} µs a file), {} MiB later",
            each(first),
            each(later),
            bench.peak_mib(RUN)
        );
    }
}

pub fn output() {
    let (bench, command) = (Bench::with_files(1), "world run -- head -c 2G /dev/zero");
    let ms = median_ms(3, &|| bench.time(command));
    println!(
        "2 GiB of output: {:.0} MiB/s in {} MiB of memory (target 500 MiB/s)",
        2048.0 * 1000.0 / ms,
        bench.peak_mib(command)
    );
}

/// Each one's name, how it is set up, its work, and how often that is timed.
pub const REAL_PROJECTS: [(&str, &str, &str, usize); 3] = [
    ("rust", "echo /target > .gitignore", "cargo test --offline --tests --quiet", 21),
    (
        "python",
        "printf '.venv\\n__pycache__\\n' > .gitignore; python3 -m venv .venv; .venv/bin/pip install -q --no-index -f $FETCHED/wheels .",
        "cd tests; ../.venv/bin/python -m unittest",
        21,
    ),
    ("node", "echo node_modules > .gitignore", "npm run tests-plain", 41),
];

/// With its work in `work.sh`.
pub fn with_work(name: &str, setup: &str, command: &str) -> Bench {
    let bench = Bench::with_real_project(name);
    bench.shell(&format!("{setup}; echo '{command}' > work.sh; test ! -f package.json || npm pkg set \"scripts.tests-plain=tape 'test/**/*.js'\"; {RUN}"));
    bench
}

pub fn work_outside(bench: &Bench) -> std::time::Duration {
    let time = bench.time("sh -e work.sh");
    bench.shell("rm -rf target");
    time
}

/// Each project's own build and tests, inside and outside. Whatever one side builds, the other does not see.
pub fn projects() {
    for (name, setup, command, rounds) in REAL_PROJECTS {
        let bench = with_work(name, setup, command);
        let inside = || {
            let time = bench.time("world run -- sh -e work.sh");
            bench.shell("world discard || true");
            time
        };
        let [world, peer] = in_turn(rounds, [&inside, &|| work_outside(&bench)]);
        report(&format!("the {name} project's tests"), world, "no sandbox", peer, "1.03");
    }
}
