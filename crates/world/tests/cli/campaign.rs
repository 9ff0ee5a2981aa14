//! A seeded mix of work under kills at random moments, a full disk and damaged objects.
//!
//! `WORLD_KILLS` and `WORLD_SEED` make a longer or another campaign.

use std::{
    collections::HashMap,
    env, fs,
    mem::DropGuard,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use world_core::Digest;

use crate::{
    rig::{Rig, eventually},
    support::Seen,
    target_rig::Lab,
};

const STEPS_BETWEEN_AUDITS: usize = 40;
/// Each is one `world` process. Those that make `a/$N` make `b/$N` too, and leave a process behind.
const WORK: [&str; 16] = [
    "run -w w -- sh -c \"$WRITE\" $MARK",
    "run -- sh -c \"$WRITE\" $MARK",
    "call exec -w w --key $N --arg \"command=$WRITE\"",
    "call write -w w --arg path=c/$N --arg content=$N",
    "call write -w w --arg path=c/$N --arg content=$N",
    "apply",
    "apply",
    "undo",
    "fork w side",
    "discard side",
    "target exec t -- sh -c \"$WRITE\" $MARK",
    "target exec t -- sh -c \"$WRITE\" $MARK",
    "target stop t --bundle $TOP/$N.bundle",
    "target reset t",
    "gc",
    "backup $TOP/$N.backup",
];

struct Campaign<'a> {
    lab: Lab<'a>,
    random: ChaCha8Rng,
    step: usize,
    kills: usize,
    /// How long each kind of work last took, so that a kill can fall anywhere within it.
    spans: HashMap<&'static str, Duration>,
    /// The files whose writing was acknowledged. Each holds its own name.
    written: Vec<String>,
}

#[test]
fn nothing_acknowledged_is_lost_to_kills_and_damage_is_named() {
    let rig = Rig::for_user();
    let (mut campaign, kills) = (Campaign::new(&rig), setting("WORLD_KILLS", 30) as usize);
    while campaign.kills < kills {
        for _ in 0..STEPS_BETWEEN_AUDITS {
            campaign.work(true);
        }
        campaign.audit();
        campaign.damage_an_object();
    }
    campaign.end();
}

#[test]
fn nothing_acknowledged_is_lost_to_a_full_disk() {
    let Some(rig) = Rig::for_root() else { return };
    rig.sh("mkdir -p ~/.local/share/world; mount -t tmpfs -o size=128m,mode=700 none ~/.local/share/world");
    let mounted = DropGuard::new(&rig, |rig| drop(rig.try_sh("umount -l ~/.local/share/world")));
    let (mut campaign, mut refusals) = (Campaign::new(&rig), 0);
    for _ in 0..setting("WORLD_KILLS", 30).div_ceil(100) + 1 {
        for _ in 0..STEPS_BETWEEN_AUDITS / 2 {
            let room = campaign.below(24).pow(2);
            rig.sh(&format!("cd ~/.local/share/world; ! cat /dev/zero >> filler 2>/dev/null; truncate -s -{room}K filler"));
            refusals +=
                usize::from(campaign.work(false).stderr.to_lowercase().contains("no space"));
        }
        rig.sh("rm ~/.local/share/world/filler");
        campaign.audit();
    }
    assert!(refusals > 0);
    rig.sh("world target destroy t");
    drop(mounted);
    campaign.lab.assert_nothing_is_left();
}

impl<'a> Campaign<'a> {
    fn new(rig: &'a Rig) -> Self {
        let lab = Lab::new(rig, None);
        lab.sh("echo base > base; world run -w home -- true; world target create t -w home; world checkpoint > $TOP/checkpoint");
        let random = ChaCha8Rng::seed_from_u64(setting("WORLD_SEED", 1));
        Self { lab, random, step: 0, kills: 0, spans: HashMap::new(), written: Vec::new() }
    }

    fn work(&mut self, may_kill: bool) -> Seen {
        self.step += 1;
        let (work, step) = (WORK[self.below(WORK.len())], self.step);
        let (share, is_spared) = (self.below(1000) as u32, self.below(3) == 0);
        let delay = self
            .spans
            .get(work)
            .filter(|_| may_kill && !is_spared)
            .map(|span| *span * share / 1000);
        let (started, mut child) = (Instant::now(), self.command(work).spawn().unwrap());
        if let Some(delay) = delay {
            thread::sleep(delay);
            // A target's supervisor is another process of World's that can die.
            if share % 4 == 0 && self.lab.kill_supervisor() {
                self.kills += 1;
            } else {
                child.kill().unwrap();
            }
        }
        let seen = Seen::from(child.wait_with_output().unwrap());
        self.kills += usize::from(seen.status.is_none());
        assert!(
            !["damaged", "panicked", "is missing"].iter().any(|word| seen.stderr.contains(word))
                && (seen.status.is_some() || delay.is_some()),
            "step {step}, {work}:\n{seen}"
        );
        if seen.status == Some(0) {
            self.spans.insert(work, started.elapsed());
            self.acknowledge(work);
        }
        eventually(|| self.lab.marked_processes() == 0);
        if matches!(work, "apply" | "undo") {
            self.lab.try_sh("world ls");
            self.assert_host_is_whole();
        }
        seen
    }

    fn command(&self, work: &str) -> Command {
        let (step, mut command) = (self.step, self.lab.command("sh"));
        let write = format!(
            "sh -c 'sleep 600; :' {} & mkdir -p a b && printf {step} > a/{step} && printf {step} > b/{step}",
            self.lab.marker()
        );
        command
            .args(["-c", &format!("exec world {work}")])
            .env("N", step.to_string())
            .env("WRITE", write);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn acknowledge(&mut self, work: &str) {
        let step = self.step;
        if work.contains("$WRITE") && !work.starts_with("target") {
            self.written.extend([format!("a/{step}"), format!("b/{step}")]);
        } else if work.contains("path=c/") {
            self.written.push(format!("c/{step}"));
        } else if work.contains(".bundle") {
            self.lab.sh(&format!("world verify $TOP/{step}.bundle"));
        } else if work.contains(".backup") {
            self.lab.sh(&format!("export WORLD_HOME=$TOP/restored; world restore $TOP/{step}.backup; rm -r $WORLD_HOME $TOP/{step}.backup"));
        }
    }

    /// An apply or an undo happened wholly, or not at all.
    fn assert_host_is_whole(&self) {
        let is_there = |path: &str| self.lab.project.join(path).exists();
        for step in self.written.iter().filter_map(|path| path.strip_prefix("a/")) {
            assert_eq!(
                is_there(&format!("a/{step}")),
                is_there(&format!("b/{step}")),
                "step {}",
                self.step
            );
        }
        assert_eq!(self.lab.sh("find . -mindepth 1 -name '.*'"), "", "step {}", self.step);
    }

    /// The log goes on from the last audit, and applying every workspace gives every acknowledged file.
    fn audit(&mut self) {
        self.lab
            .sh("world verify --checkpoint $TOP/checkpoint; world checkpoint > $TOP/checkpoint");
        for name in self.lab.names().iter().filter(|name| *name != "home") {
            self.lab.sh(&format!("world apply {name}; world discard {name} 2>/dev/null || true"));
        }
        for path in &self.written {
            let content = fs::read_to_string(self.lab.project.join(path));
            assert_eq!(
                content.ok().as_deref(),
                Some(&path[2..]),
                "{path} is lost, by step {}",
                self.step
            );
        }
    }

    /// Of a file that was written, and then mends it.
    fn damage_an_object(&mut self) {
        let Some(at) = (!self.written.is_empty()).then(|| self.below(self.written.len())) else {
            return;
        };
        let content = &self.written[at][2..];
        let (digest, store) = (
            Digest::of(content),
            rusqlite::Connection::open(self.lab.state().join("store.sqlite")).unwrap(),
        );
        let set = |data: &[u8]| {
            let change = "UPDATE contents SET data = ? WHERE id = (SELECT content FROM objects WHERE digest = ?)";
            assert_eq!(store.execute(change, (data, digest.0)).unwrap(), 1);
        };
        set(b"damage");
        self.lab.world(&["verify"]).ended(1, &format!("object {digest} is damaged"));
        self.lab.world(&["show", &digest.to_string()]).ended(2, "is damaged");
        set(content.as_bytes());
    }

    fn end(self) {
        self.lab
            .sh("world target destroy t; world replay; world verify --checkpoint $TOP/checkpoint");
        self.lab.assert_nothing_is_left();
        println!(
            "{} kills in {} steps; {} acknowledged files",
            self.kills,
            self.step,
            self.written.len()
        );
    }

    fn below(&mut self, count: usize) -> usize {
        self.random.next_u32() as usize % count
    }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}
