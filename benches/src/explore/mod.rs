//! The explorer, in process and through the command line.

pub mod inputs;
pub mod logs;
pub mod opa;

use std::{
    fs,
    hint::black_box,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use world_sim::{Model, Options, Search, Selection, Strategy, World};

use self::inputs::Inputs;
use crate::bench::{peak_mib, thread_cpu_time};

pub fn worlds(inputs: &Inputs) {
    println!("\n| Worlds per CPU second | Median | Least | Failing |\n|---|--:|--:|--:|");
    for name in ["port_alert", "port_alert_x100", "dense_5000"] {
        let model = inputs.model(name, Selection::All);
        assert_eq!(model.scenario.invariants.len(), 12);
        let (mut world, mut failing) = (World::new(&model), 0);
        const SCHEDULES: usize = 50_000;
        let mut rates = [1, 2, 3, 4, 5].map(|seed| {
            let schedules = inputs::random_schedules(&model, seed, SCHEDULES);
            let start = thread_cpu_time();
            for schedule in &schedules {
                world.play(schedule).unwrap();
                let broken = world.broken();
                failing += usize::from(!broken.is_empty());
                world.outcomes(&broken).for_each(|outcome| _ = black_box(outcome));
            }
            SCHEDULES as f64 / (thread_cpu_time() - start).as_secs_f64()
        });
        rates.sort_by(f64::total_cmp);
        println!(
            "| {name} | {:.0} | {:.0} | {}% |",
            rates[2],
            rates[0],
            failing * 100 / (5 * SCHEDULES)
        );
    }
}

pub fn commands(inputs: &Inputs) {
    println!("\n| Command | Wall | CPU | Peak memory | Result |\n|---|--:|--:|--:|---|");
    let runs: [(&[&str], &str); _] = [
        (&["explore"], "port_alert"),
        (&["explore"], "port_alert_x100"),
        (&["explore", "--faults", "all"], "port_alert"),
        (&["explore"], "dense_5000"),
        (&["explore"], "payouts_10000"),
        (&["scenario", "margins"], "port_alert_100000"),
        (&["scenario", "margins"], "dense_100000"),
        (&["scenario", "margins"], "payouts_100000"),
        (&["scenario", "margins"], "limiter_100000"),
        (&["scenario", "margins"], "idle_limiter_100000"),
        (&["explore"], "idle_limiter_100000"),
        (&["scenario", "run"], "dense_100000"),
    ];
    for (words, name) in runs {
        let (output, mut command) = (inputs.path("output"), Command::new(crate::bench::world()));
        command.args(words).arg(inputs.path(name)).arg("--json").stderr(Stdio::null());
        let (mut times, cpu_before) = (Vec::new(), children_cpu_time());
        while times.len() < 3 || times.iter().sum::<Duration>() < Duration::from_secs(1) {
            let start = Instant::now();
            assert!(command.stdout(Stdio::null()).status().unwrap().code().is_some());
            times.push(start.elapsed());
        }
        times.sort();
        let cpu = (children_cpu_time() - cpu_before) / times.len() as u32;
        let mebibytes = peak_mib(command.stdout(fs::File::create(&output).unwrap()));
        let [wall, cpu] =
            [times[times.len() / 2], cpu].map(|it| format!("{:.1} ms", it.as_secs_f64() * 1000.0));
        println!(
            "| `{} {name}` | {wall} | {cpu} | {mebibytes} MiB | {} |",
            words.join(" "),
            summary(&output)
        );
    }
}

fn summary(output: &Path) -> String {
    let json: serde_json::Value = serde_json::from_slice(&fs::read(output).unwrap()).unwrap();
    let length = |key: &str| json[key].as_array().map(Vec::len);
    match (length("findings"), length("margins")) {
        (Some(findings), _) => {
            let extent = if json["complete"] == true { "complete" } else { "cut short" };
            format!("{findings} findings, {} worlds, {extent}", json["worlds"])
        }
        (_, Some(margins)) => format!("{margins} margins"),
        _ => format!("{} decisions", length("decisions").unwrap()),
    }
}

pub fn strategies(inputs: &Inputs) {
    println!(
        "\n| Scenario | Strategy | Budget | Worlds | Late correction | Causes found, by seed |"
    );
    println!("|---|---|--:|--:|--:|---|");
    for name in ["port_alert", "port_alert_x100"] {
        let model = inputs.model(name, Selection::Listed);
        compare(&model, name, Strategy::Exhaustive, None);
        for strategy in [Strategy::Windowed, Strategy::Guided, Strategy::Random] {
            [150, 5000]
                .into_iter()
                .for_each(|budget| compare(&model, name, strategy, Some(budget)));
        }
    }
}

fn compare(model: &Model, name: &str, strategy: Strategy, budget: Option<u64>) {
    let options = |seed| Options { strategy, budget, seed, ..Options::declared_by(model) };
    let reports = [1, 2, 3, 4, 5].map(|seed| Search::new(model, options(seed)).explore());
    let is_late_correction = |it: &world_sim::Finding| {
        it.threshold_ns.is_some() && it.violation.witness == ["correction-001".into()]
    };
    let hits =
        reports.iter().filter(|report| report.findings.iter().any(is_late_correction)).count();
    let causes = reports.each_ref().map(|report| report.findings.len().to_string()).join(", ");
    let worlds = reports.iter().map(|report| report.worlds).max().unwrap();
    let budget = budget.map_or("default".into(), |it| it.to_string());
    println!("| {name} | {strategy:?} | {budget} | {worlds} | {hits} of 5 | {causes} |");
}

/// User and system time of the children that have ended. Linux counts it in hundredths of a second.
fn children_cpu_time() -> Duration {
    let statistics = fs::read_to_string("/proc/self/stat").unwrap();
    let fields = statistics.rsplit_once(") ").unwrap().1.split(' ');
    Duration::from_millis(fields.skip(13).take(2).map(|it| 10 * it.parse::<u64>().unwrap()).sum())
}
