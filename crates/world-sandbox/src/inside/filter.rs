//! The seccomp filter. It is written here because no maintained compiler offers user notification.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long,
    sock_filter,
};

#[cfg(target_arch = "x86_64")]
mod arch {
    pub const AUDIT_ID: u32 = 0xc000_003e;
    pub const RENAME: Option<libc::c_long> = Some(libc::SYS_rename);
    pub const RENAMEAT: libc::c_long = libc::SYS_renameat;
    pub const RMDIR: Option<libc::c_long> = Some(libc::SYS_rmdir);
}

#[cfg(target_arch = "aarch64")]
mod arch {
    pub const AUDIT_ID: u32 = 0xc000_00b7;
    pub const RENAME: Option<libc::c_long> = None;
    pub const RENAMEAT: libc::c_long = 38;
    pub const RMDIR: Option<libc::c_long> = None;
}

pub use arch::{RENAME, RENAMEAT, RMDIR};

/// `removexattrat`. Later calls, and the x32 numbering, have not been reviewed and seem not to exist.
const LAST_REVIEWED: u32 = 466;

/// Programs fall back to older calls when these seem not to exist.
const ABSENT: &[c_long] = &[
    // Its flags lie in memory, where a filter cannot read them.
    libc::SYS_clone3,
    // What is submitted through a ring passes no filter.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // The session keyring is inherited, and may hold the user's credentials.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
];

/// Everyday work needs none of these, and each opens much of the kernel.
const FORBIDDEN: &[c_long] = &[
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_setns,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_open_by_handle_at,
    libc::SYS_fanotify_init,
    libc::SYS_syslog,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
];

/// The network namespace confines these. Others, such as vsock, reach past it.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

const ALLOW: sock_filter = give(libc::SECCOMP_RET_ALLOW);
const HOLD: sock_filter = give(libc::SECCOMP_RET_USER_NOTIF);

/// Renames are always held for the mender; removals of folders, program starts and connections only if need be.
pub fn program(hold_removals: bool, order: &crate::wire::Order) -> Vec<sock_filter> {
    const ARCH_OFFSET: u32 = 4;
    let mut program = vec![
        load(ARCH_OFFSET),
        jump(BPF_JEQ, arch::AUDIT_ID, 1, 0),
        fail(libc::ENOSYS),
        load(0),
        jump(BPF_JGT, LAST_REVIEWED, 0, 1),
        fail(libc::ENOSYS),
    ];
    let mut rule = |calls: &[c_long], body: &[sock_filter]| {
        for (position, &call) in calls.iter().enumerate() {
            let later = (calls.len() - 1 - position) as u8;
            program.push(jump(
                BPF_JEQ,
                call as u32,
                later,
                if later == 0 { body.len() as u8 } else { 0 },
            ));
        }
        program.extend(body);
    };
    rule(ABSENT, &[fail(libc::ENOSYS)]);
    rule(FORBIDDEN, &[fail(libc::EPERM)]);
    // Without a new user namespace, no other namespace can be made.
    let new_user =
        [argument(0), jump(BPF_JSET, libc::CLONE_NEWUSER as u32, 0, 1), fail(libc::EPERM), ALLOW];
    rule(&[libc::SYS_clone, libc::SYS_unshare], &new_user);
    rule(
        &[libc::SYS_socket, libc::SYS_socketpair],
        &among(0, &SOCKET_FAMILIES.map(|family| family as u32), ALLOW, fail(libc::EAFNOSUPPORT)),
    );
    // These type into a terminal.
    rule(
        &[libc::SYS_ioctl],
        &among(1, &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32], fail(libc::EPERM), ALLOW),
    );
    rule(&[libc::SYS_renameat2, RENAMEAT, RENAME.unwrap_or(RENAMEAT)], &[HOLD]);
    if hold_removals {
        rule(
            &[libc::SYS_unlinkat],
            &[argument(2), jump(BPF_JSET, libc::AT_REMOVEDIR as u32, 0, 1), HOLD, ALLOW],
        );
        rule(&[RMDIR.unwrap_or(RENAMEAT)], &[HOLD]);
    }
    if order.with_observer {
        rule(&[libc::SYS_connect], &[HOLD]);
        // A plain `send` is this call with an address of no length.
        rule(&[libc::SYS_sendto], &among(5, &[0], ALLOW, HOLD));
    }
    if order.with_watch || order.with_observer {
        rule(&[libc::SYS_execve, libc::SYS_execveat], &[HOLD]);
    }
    program.push(ALLOW);
    program
}

fn among(
    position: u32,
    values: &[u32],
    then: sock_filter,
    otherwise: sock_filter,
) -> Vec<sock_filter> {
    let tests = values
        .iter()
        .enumerate()
        .map(|(index, &value)| jump(BPF_JEQ, value, (values.len() - index) as u8, 0));
    [argument(position)].into_iter().chain(tests).chain([otherwise, then]).collect()
}

/// The low half, which is all that the kernel reads of an `int`.
const fn argument(position: u32) -> sock_filter {
    load(16 + 8 * position)
}

const fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// Skips `jt` instructions if the test holds, and `jf` if not.
const fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt, jf, k }
}

const fn fail(errno: i32) -> sock_filter {
    give(libc::SECCOMP_RET_ERRNO | errno as u32)
}

const fn give(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}
