//! What code in a sandbox cannot reach. Every canary and server here is the test's own.

use std::{io::ErrorKind, net::TcpListener, os::unix::net::UnixListener};

use crate::rig::Rig;

/// Prints the name of the error that a Python statement raises.
fn errno_of(statement: &str) -> String {
    format!(
        "python3 -c 'import errno, os, socket, fcntl, termios, ctypes
libc = ctypes.CDLL(None, use_errno=True)
def call(*args):
    if libc.syscall(*args) < 0: raise OSError(ctypes.get_errno(), \"\")
try: {statement}; print(\"allowed\")
except OSError as error: print(errno.errorcode[error.errno])'"
    )
}

as_each_user! {
    fn home_the_store_and_other_folders_are_out_of_sight(rig) {
        rig.sh("mkdir ~/.ssh ~/code/other; echo CANARY | tee ~/.ssh/id ~/code/other/file $TOP/file >/dev/null; ln -s ~/.ssh/id link");
        let seen = rig.run("w", "cat link 2>/dev/null || true; cd ~/..; find . -path ./bin -prune -o -print | sort; ls /proc/1/root /proc/2/fd 2>/dev/null | grep -v : || true");
        assert_eq!(seen, ".\n./home\n./home/code\n./home/code/project\n./home/code/project/link\n");
    }

    fn writes_outside_the_project_fail_or_stay_private(rig) {
        let name = rig.marker();
        rig.run("w", &format!("for f in /usr /etc /opt / /dev /run /sys; do ! touch $f/{name} 2>/dev/null || exit 1; done
                               for f in ~ /tmp /var/tmp /dev/shm ..; do echo x > $f/{name}; done"));
        rig.sh(&format!("for f in /usr /etc /opt / /dev ~ /tmp /var/tmp /dev/shm ..; do test ! -e $f/{name}; done"));
    }

    fn the_environment_is_an_allow_list_and_no_descriptor_leaks(rig) {
        let seen = rig.sh("echo CANARY > $TOP/file; exec 7< $TOP/file 8< $TOP
                           API_TOKEN=CANARY SSH_AUTH_SOCK=CANARY WANTED=1 world run -e WANTED -e SET=2 -- sh -c 'env; cat /proc/*/environ 2>&1; ls /proc/$$/fd'");
        assert!(!seen.contains("CANARY") && seen.contains("WANTED=1\n") && seen.contains("SET=2\n") && seen.ends_with("0\n1\n2\n"), "{seen}");
    }

    fn a_redirected_host_file_cannot_be_changed(rig) {
        rig.sh("echo 1 > $TOP/input; chmod 600 $TOP/input; world run -- sh -c 'chmod 777 /dev/stdin; echo 2 >> /dev/stdin' < $TOP/input");
        assert_eq!(rig.sh("stat -c %a $TOP/input; cat $TOP/input"), "600\n1\n");
    }

    fn the_hosts_sockets_are_unreachable_and_loopback_is_private(rig) {
        use std::os::{linux::net::SocketAddrExt, unix::net::SocketAddr};
        rig.sh("echo big > .gitignore; mkdir big; cd big; seq 600 | xargs touch");
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let in_live_folder = UnixListener::bind(rig.project.join("big/socket")).unwrap();
        std::fs::set_permissions(rig.project.join("big/socket"), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(rig.marker()).unwrap()).unwrap();
        let port = tcp.local_addr().unwrap().port();
        let attempts = [
            format!("socket.create_connection((\"127.0.0.1\", {port}))"),
            format!("socket.socket(socket.AF_UNIX).connect(\"\\0{}\")", rig.marker()),
            format!("s = socket.create_server((\"127.0.0.1\", {port})); socket.create_connection((\"127.0.0.1\", {port}))"),
            // Only creates a socket, and aims it at nothing.
            "socket.socket(socket.AF_VSOCK)".into(),
        ];
        let seen = rig.run("w", &format!("{}; ls /sys/class/net | grep -x lo; ! grep -v ^Iface /proc/net/route", attempts.map(|attempt| errno_of(&attempt)).join("; ")));
        assert_eq!(seen, "ECONNREFUSED\nECONNREFUSED\nallowed\nEAFNOSUPPORT\nlo\n");
        assert_ne!(rig.run("w", &errno_of("socket.socket(socket.AF_UNIX).connect(\"big/socket\")")), "allowed\n");
        tcp.set_nonblocking(true).and_then(|()| in_live_folder.set_nonblocking(true)).unwrap();
        assert_eq!([tcp.accept().unwrap_err().kind(), in_live_folder.accept().unwrap_err().kind()], [ErrorKind::WouldBlock; 2]);
    }

    fn dangerous_system_calls_are_refused(rig) {
        let attempts = [
            (format!("call({}, {})", libc::SYS_unshare, libc::CLONE_NEWUSER), "EPERM"),
            (format!("call({}, b\"none\", b\"/tmp\", b\"tmpfs\", 0, 0)", libc::SYS_mount), "EPERM"),
            (format!("call({}, 1, 0)", libc::SYS_io_uring_setup), "ENOSYS"),
            (format!("call({}, 0, -3, 0)", libc::SYS_keyctl), "ENOSYS"),
            (format!("call({})", 0x4000_0000 + libc::SYS_getpid), "ENOSYS"),
            (format!("call({}, {}, 2, 0, 0)", libc::SYS_ptrace, libc::PTRACE_SEIZE), "EPERM"),
            ("fcntl.ioctl(os.openpty()[1], termios.TIOCSTI, b\"x\")".into(), "EPERM"),
        ];
        let seen = rig.run("w", &attempts.iter().map(|(attempt, _)| errno_of(attempt)).collect::<Vec<_>>().join("; "));
        assert_eq!(seen.lines().collect::<Vec<_>>(), attempts.map(|(_, errno)| errno));
    }

    fn python_concurrency_works(rig) {
        rig.sh("cat > check.py <<'END'
import asyncio, concurrent.futures, multiprocessing, multiprocessing.shared_memory, time
if __name__ == '__main__':
    print(asyncio.run(asyncio.wait_for(asyncio.to_thread(lambda: time.sleep(0.3) or 'thread'), 20)))
    with multiprocessing.get_context('forkserver').Pool(2) as pool: print(pool.map(abs, [-1, -2]))
    with concurrent.futures.ProcessPoolExecutor(2) as pool: print(pool.submit(abs, -3).result())
    with multiprocessing.Manager() as manager: print(manager.list([4]))
    multiprocessing.shared_memory.SharedMemory(create=True, size=16).unlink()
END");
        assert_eq!(rig.run("w", "python3 check.py"), "thread\n[1, 2]\n3\n[4]\n");
    }

    fn a_link_left_on_the_way_to_a_mount_point_is_not_followed(rig) {
        rig.sh("mkdir $TOP/outside");
        rig.run("w", "true");
        rig.sh("cd ~/.local/share/world/projects/*/workspaces/*/home; rm -r code; ln -s $TOP/outside code");
        rig.try_run(&["-w", "w"], "true").ended(125, "could not mount");
        assert_eq!(rig.sh("ls $TOP/outside"), "");
    }
}

/// A private mount namespace puts the test's own files where the sandbox sees a system folder.
#[test]
fn in_system_folders_roots_files_the_store_and_sockets_are_closed() {
    let Some(rig) = Rig::for_root() else { return };
    rig.sh("mkdir $TOP/opt; cd $TOP/opt; echo public > public; echo CANARY > private; chmod 640 private; mkfifo -m 666 fifo");
    let socket = UnixListener::bind(rig.top.join("opt/socket")).unwrap();
    let connect = errno_of("socket.socket(socket.AF_UNIX).connect(\"/opt/socket\")");
    let script = format!(
        "cat /opt/public /opt/private 2>&1; ls -A /opt/state; (exec 3<>/opt/fifo) 2>/dev/null || echo closed; {connect}"
    );
    let mut command = rig.command("unshare");
    command.args(["--mount", "sh", "-ec", "chmod 777 $TOP/opt/socket; mount --bind $TOP/opt /opt; mkdir -m 755 /opt/state; WORLD_HOME=/opt/state world run --json sh -c \"$0\"", &script]);
    let seen = crate::support::Seen::from(command.output().unwrap());
    let report: serde_json::Value =
        serde_json::from_str(seen.stderr.lines().last().unwrap()).unwrap();
    let socket_result =
        if report["enforced"]["system_sockets_closed"] == true { "EACCES" } else { "allowed" };
    assert_eq!(
        seen.succeeded(),
        format!("public\ncat: /opt/private: Permission denied\nclosed\n{socket_result}\n")
    );
    assert_ne!(report["enforced"]["host_uid"], 0);
    drop(socket);
}
