//! A missing protection stops the run, and `doctor` names it. A filter around World takes each away for real.

use std::thread;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::rig::Rig;

/// Runs `body` on a thread whose children get `EPERM` from a call, if one argument has these bits.
fn denying<T: Send>((call, argument, bits): (i64, u8, u64), body: impl FnOnce() -> T + Send) -> T {
    let condition = SeccompCondition::new(
        argument,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::MaskedEq(bits),
        bits,
    )
    .unwrap();
    let rules = [(call, vec![SeccompRule::new(vec![condition]).unwrap()])].into();
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    thread::scope(|scope| {
        let filtered = scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            body()
        });
        filtered.join().unwrap()
    })
}

as_each_user! {
    fn a_sound_machine_passes_and_is_left_clean(rig) {
        let seen = rig.world(&["doctor"]).succeeded();
        assert!(seen.contains("ok          mount an overlay") && !seen.contains("FAILED"), "{seen}");
        assert_eq!(rig.sh("ls -A ~/.local/share/world"), "");
    }

    fn each_missing_protection_is_named_and_nothing_runs(rig) {
        let apparmor = if rig.is_root { "ordinary user".into() } else { format!("profile world \"{}/bin/world\" flags=(unconfined) {{\n  userns,", rig.top.display()) };
        let cases = [
            ((libc::SYS_clone, 0, libc::CLONE_NEWUSER as u64), "create namespaces", "forbids user namespaces"),
            ((libc::SYS_ioctl, 1, libc::SIOCSIFFLAGS), "bring up a private loopback", &apparmor),
            ((libc::SYS_fsopen, 0, 0), "mount its file system", &apparmor),
            ((libc::SYS_landlock_create_ruleset, 0, 0), "enforce Landlock rules", "lsm="),
            ((libc::SYS_landlock_restrict_self, 0, 0), "enforce Landlock rules", "lsm="),
            ((libc::SYS_seccomp, 0, 0), "install a seccomp filter", "Linux 5.19"),
        ];
        for (denied, step, fix) in cases {
            let (doctor, run) = denying(denied, || (rig.world(&["doctor"]), rig.try_run(&[], "echo ran; touch ran")));
            doctor.ended(1, &format!("FAILED      {step}"));
            doctor.ended(1, fix);
            run.ended(125, &format!("could not {step}"));
            run.ended(125, fix);
            assert!(run.stdout.is_empty() && rig.names().is_empty() && rig.tree().is_empty());
        }
    }

    fn world_inside_world_refuses_plainly(rig) {
        rig.sh("cp $TOP/bin/world .; echo world > .gitignore");
        rig.try_run(&[], "./world run echo ran").ended(125, "cannot run inside its own sandbox");
    }
}

#[test]
fn a_kernel_that_cannot_hand_over_the_auxiliary_vector_will_do() {
    // Linux 6.4 added it.
    const PR_GET_AUXV: u64 = 0x4155_5856;
    let rig = Rig::for_user();
    let run = || rig.try_sh("timeout -s KILL 30 world run -- sh -c 'sleep 60 & echo done'");
    assert_eq!(denying((libc::SYS_prctl, 0, PR_GET_AUXV), run).succeeded(), "done\n");
}
