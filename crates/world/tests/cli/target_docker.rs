//! What is particular to containers, for targets and for workspaces, on a private engine.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    rig::{Rig, eventually},
    server::Server,
    target_rig::{Engine, Lab},
};

#[test]
fn a_container_is_pinned_confined_and_removed_only_if_it_is_the_planned_one() {
    let Some(engine) = Engine::start() else { return };
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, Some(&engine));
    lab.target("create t --image plain:latest").ended(
        2,
        &format!("not pinned by a digest, so it can change; it is now `{}`", engine.image),
    );
    lab.target(&format!("create t --image sha256:{}", "0".repeat(64))).ended(2, "World pulls none");
    lab.target("create t --image ../containers/json").ended(2, "does not name an image");
    lab.target("create t --driver docker").ended(2, "needs an image");
    lab.create("");
    let seen = lab.exec("cat /etc/system; echo $FROM_IMAGE; grep -E 'Cap(Eff|Bnd)|NoNewPrivs' /proc/self/status | cut -f2; ls /sys/class/net
                         ! cat /proc/1/environ 2>/dev/null || exit 1; test -z \"$(find / -type b -o -name '*.sock' 2>/dev/null)\"");
    assert_eq!(seen, "busybox\nyes\n0000000000000000\n0000000000000000\n1\nlo\n");
    let name = engine.docker("ps --format '{{.Names}}'").trim().to_owned();
    let host: Value = engine
        .docker(&format!("inspect {name} --format '{{{{json .HostConfig}}}}'"))
        .parse()
        .unwrap();
    let settings =
        ["ReadonlyRootfs", "Privileged", "CapDrop", "NetworkMode", "PidMode", "IpcMode", "Memory"]
            .map(|key| host[key].clone());
    assert_eq!(json!(settings), json!([true, false, ["ALL"], "none", "", "private", 2u64 << 30]));

    // Another container takes its name and label while World is dead.
    assert!(lab.kill_supervisor());
    engine.docker(&format!("wait {name}; docker rm -v {name}; docker create --name {name} --label world.claim={} {} true", &name[6..], engine.image));
    lab.target("show t").ended(0, "was left alone");
    assert_eq!(engine.docker("ps -a --format '{{.Names}}'").trim(), name);
    engine.docker(&format!("rm {name}"));

    // The engine is out of reach when World next looks, and back after that.
    lab.exec("true");
    assert!(lab.kill_supervisor());
    let aside = engine.socket().with_extension("aside");
    std::fs::rename(engine.socket(), &aside).unwrap();
    eventually(|| lab.world(&["ls"]).stderr.contains("the next command tries again"));
    assert_eq!(lab.last_run()["state"], "failed");
    std::fs::rename(aside, engine.socket()).unwrap();
    lab.sh("world ls");
    lab.assert_nothing_is_left();
}

as_each_user! {
    fn a_workspace_runs_in_an_image_and_is_still_a_workspace(rig) {
        let Some(engine) = Engine::start() else { return };
        let (lab, server) = (Lab::new(rig, Some(&engine)), Server::start(rig));
        let image = ["-w", "w", "--image", &engine.image];
        lab.sh("git init -q; mkdir -p d/e big; echo big > .gitignore; (cd big; seq 600 | xargs touch); echo CANARY | tee .env > big/.env; echo 1 | tee a gone > d/e/f");
        let script = format!(
            "cat /etc/system big/600; test ! -e .env -a ! -e big/.env; echo 2 > a; rm gone; mv d moved; echo 1 > big/built
             http_proxy= wget -q -O- http://127.0.0.1:{}/hello", server.port);
        assert_eq!(lab.try_run(&[&image[..], &["--allow-port", &server.port]].concat(), &script).succeeded(), "busybox\nhello\n");
        lab.assert_nothing_is_left();
        assert_eq!(lab.last_entry("run.started")["enforced"]["image"], engine.image);
        assert_eq!(lab.changes(&[]), ["modified a", "deleted d/e/f", "deleted gone", "added moved/e/f"]);
        assert_eq!(lab.run("w", "test ! -e /etc/system; cat a moved/e/f big/built; echo 3 > a"), "2\n1\n1\n");
        lab.try_run(&[&image[..], &["--memory", "32M"]].concat(), "dd if=/dev/zero of=/dev/null bs=200M count=1").ended(137, "memory limit");

        let mut live = lab.start(&image, "echo 1 > /tmp/shared; echo ready; read go");
        assert_eq!(lab.try_run(&image, "cat a /tmp/shared; head -c 80000000 /dev/zero > /dev/shm/large").succeeded(), "3\n1\n");
        for limit in [["--memory", "32M"], ["--processes", "10"]] {
            lab.try_run(&[&image[..], &limit].concat(), "true").ended(125, "started without a limit of");
        }
        lab.try_run(&["-w", "w"], "true").ended(125, "live sandbox is a container");
        live.signal(Signal::KILL);
        live.finish();
        lab.world(&["apply"]).ended(0, "cut short");
        lab.assert_nothing_is_left();
        assert!(lab.read("a") == "3\n" && !lab.project.join("big/built").exists());
        lab.sh("world gc; rm -rf ~/.local/share/world/projects/*/claims");
    }
}
