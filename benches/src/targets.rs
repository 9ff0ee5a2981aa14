//! Targets: what observing, sealing, resetting and keeping them alive cost.

use std::{fs, thread, time::Duration};

use crate::{
    bench::{Bench, in_turn, median_ms, report},
    contain::{BUBBLEWRAP, REAL_PROJECTS, with_work, work_outside},
};

const LIVE: u64 = 200;

pub fn lifecycle() {
    for files in [50, 20_000] {
        let bench = Bench::with_files(files);
        bench.shell("world target create t --input .");
        let after = |script: &str, line: &str| {
            bench.shell(script);
            bench.time(line)
        };
        for (changed, pattern) in [(1, "d0/d0/f0.c"), (1000, "d[0-1]/*/*.c")]
            .into_iter()
            .filter(|(changed, _)| *changed < files)
        {
            let edit = format!("world target exec t -- sh -c 'sed -i 1s/^/edited/ {pattern}'");
            let ms = median_ms(21, &|| after(&edit, "world target stop t --bundle ../run.tar"));
            println!(
                "stop to bundle on disk, {changed} changed of {files}: {ms:.1} ms (target 50)"
            );
        }
        println!(
            "verify that bundle: {:.1} ms",
            median_ms(21, &|| bench.time("world verify ../run.tar"))
        );
        let run = "world target exec t -- touch made";
        let [sealed, open] = in_turn(
            41,
            [&|| after(&format!("{run}; world target stop t"), "world target reset t"), &|| {
                after(run, "world target reset t")
            }],
        );
        println!(
            "reset with {files} inputs: {sealed:.1} ms after stop, {open:.1} ms with its run to seal (target 10)"
        );
        let exec = "world target exec t -- true";
        let [first, later, peer] = in_turn(
            41,
            [&|| after("world target reset t", exec), &|| bench.time(exec), &|| {
                bench.time(BUBBLEWRAP)
            }],
        );
        report("the `true` that starts a run", first, "bubblewrap", peer, "");
        report("a later one", later, "bubblewrap", peer, "");
        bench.shell("world target destroy t");
    }
}

pub fn output() {
    let (bench, command) = (Bench::with_files(1), "world target exec t -- head -c 2G /dev/zero");
    bench.shell("world target create t");
    let ms = median_ms(3, &|| bench.time(command));
    let rate = 2048.0 * 1000.0 / ms;
    println!(
        "2 GiB of a target's output: {rate:.0} MiB/s in {} MiB of memory (target 500 MiB/s)",
        bench.peak_mib(command)
    );
    bench.shell("world target destroy t");
}

/// Each round is the first command of a clean generation, so it pays for starting the run too.
pub fn observed() {
    let many = ("node", "true", "for n in $(seq 500); do /bin/true; done", 41);
    for (name, setup, command, rounds) in REAL_PROJECTS.into_iter().chain([many]) {
        let bench = with_work(name, setup, command);
        bench.shell("world target create t -w w");
        let inside = || {
            bench.shell("world target reset t; world target push t . -w w");
            let time = bench.time("world target exec t -- sh -e work.sh");
            bench.shell("world target stop t");
            time
        };
        let outside = || work_outside(&bench);
        let [world, peer] = in_turn(rounds, [&inside, &outside]);
        report(&format!("`{command}`, observed"), world, "no sandbox", peer, "1.03");
        if command == many.2 {
            let traced = || {
                bench.time(
                    "strace -f -o /dev/null --seccomp-bpf -e trace=execve,connect sh -e work.sh",
                )
            };
            let [traced, peer] = in_turn(rounds, [&traced, &outside]);
            report("the same under a filtered strace", traced, "no sandbox", peer, "");
        }
        bench.shell("world target destroy t");
    }
}

/// Each has a run open, and so a supervisor and a sandbox.
pub fn live() {
    let bench = Bench::with_files(50);
    let each =
        |line: &str| bench.shell(&format!("for n in $(seq {LIVE}); do world target {line}; done"));
    each("create t$n");
    let before = settled_kib();
    each("exec t$n -- true");
    let (taken, own) = (settled_kib().saturating_sub(before), proportional_kib());
    let mib = |kib: u64| kib as f64 / 1024.0 / LIVE as f64;
    println!(
        "{LIVE} live targets: {:.2} MiB each in their processes, {:.2} MiB each of the whole machine's (target 5)",
        mib(own),
        mib(taken)
    );
    let [top, exec] =
        in_turn(11, [&|| bench.time("world top"), &|| bench.time("world target exec t1 -- true")]);
    println!("meanwhile: top {top:.0} ms, one more `true` {exec:.1} ms");
    each("destroy t$n");
}

/// What the machine cannot give back: processes' own pages, and the kernel's for their namespaces and mounts.
fn settled_kib() -> u64 {
    thread::sleep(Duration::from_secs(2));
    let text = fs::read_to_string("/proc/meminfo").unwrap();
    ["AnonPages", "Shmem", "Slab", "KernelStack", "PageTables", "Percpu", "VmallocUsed"]
        .iter()
        .map(|name| field(&text, name))
        .sum()
}

fn proportional_kib() -> u64 {
    let program = fs::canonicalize(crate::bench::world()).unwrap();
    let own = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(|it| fs::read_link(it.path().join("exe")).is_ok_and(|exe| exe == program));
    own.map(|it| {
        field(&fs::read_to_string(it.path().join("smaps_rollup")).unwrap_or_default(), "Pss")
    })
    .sum()
}

fn field(text: &str, name: &str) -> u64 {
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next());
    value.map_or(0, |kib| kib.parse().unwrap())
}
