//! A memory cgroup for one command, where the host lets us make one.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process,
    sync::atomic::{AtomicU32, Ordering},
};

const PREFIX: &str = "world-";

pub struct Cgroup {
    folder: PathBuf,
    /// A process joins by writing `0` here, with the rights of whoever opened it.
    pub members: File,
    /// Whether it is removed with this.
    is_own: bool,
}

/// Where a new cgroup can be made.
pub enum Parent {
    V1(PathBuf),
    V2(PathBuf),
}

impl Parent {
    pub fn find() -> io::Result<Self> {
        let own = match Self::own()? {
            Self::V2(own) => own,
            first_version => return Ok(first_version),
        };
        // In version 2 a cgroup with processes can have no limited children, so ours is usually a sibling.
        let limits_children = |folder: &&Path| {
            fs::read_to_string(folder.join("cgroup.subtree_control"))
                .is_ok_and(|list| list.contains("memory"))
        };
        let parent = own.ancestors().take(2).find(limits_children);
        parent.map(|parent| Self::V2(parent.to_owned())).ok_or_else(no_controller)
    }

    /// The cgroup that this process is in.
    fn own() -> io::Result<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        let path_of = |controllers: &str| {
            let mut all =
                membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
            all.find(|(found, _)| *found == controllers).map(|(_, path)| path)
        };
        let first =
            path_of("memory").map(|path| Self::V1(Path::new("/sys/fs/cgroup/memory").join(path)));
        let second = path_of("").map(|path| Self::V2(Path::new("/sys/fs/cgroup").join(path)));
        first.or(second).ok_or_else(no_controller)
    }

    /// A service that was given its cgroup may make no sibling of it. So it moves one step down, if it is alone there.
    pub fn take_over() -> io::Result<()> {
        if Self::find().is_ok_and(|parent| parent.usable_version().is_some()) {
            return Ok(());
        }
        let Self::V2(own) = Self::own()? else { return Ok(()) };
        if fs::read_to_string(own.join("cgroup.procs"))?.trim() == process::id().to_string() {
            fs::create_dir_all(own.join("server"))?;
            fs::write(own.join("server/cgroup.procs"), "0")?;
            fs::write(own.join("cgroup.subtree_control"), "+memory")?;
        }
        Ok(())
    }

    pub fn create(&self, bytes_max: u64) -> io::Result<Cgroup> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let (parent, limit, (swap_limit, swap_max), members) = match self {
            Self::V1(parent) => (
                parent,
                "memory.limit_in_bytes",
                ("memory.memsw.limit_in_bytes", bytes_max),
                "tasks",
            ),
            Self::V2(parent) => (parent, "memory.max", ("memory.swap.max", 0), "cgroup.procs"),
        };
        let folder = parent.join(format!(
            "{PREFIX}{}-{}",
            process::id(),
            MADE.fetch_add(1, Ordering::Relaxed)
        ));
        let _ = fs::remove_dir(&folder);
        fs::create_dir(&folder).map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", parent.display()))
        })?;
        let members = File::options()
            .write(true)
            .open(folder.join(members))
            .inspect_err(|_| drop(fs::remove_dir(&folder)))?;
        let cgroup = Cgroup { folder, members, is_own: true };
        fs::write(cgroup.folder.join(limit), bytes_max.to_string())?;
        // The file is absent where the kernel does not account for swap.
        let swap_limit = cgroup.folder.join(swap_limit);
        if swap_limit.exists() {
            fs::write(swap_limit, swap_max.to_string())?;
        }
        Ok(cgroup)
    }

    pub fn usable_version(&self) -> Option<u8> {
        let (version, parent) = match self {
            Self::V1(parent) => (1, parent),
            Self::V2(parent) => (2, parent),
        };
        rustix::fs::access(parent, rustix::fs::Access::WRITE_OK).ok().map(|()| version)
    }

    /// Removes the cgroups of callers that were killed. One that still has a process refuses to go.
    pub fn sweep(&self) {
        let (Self::V1(parent) | Self::V2(parent)) = self;
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let owner = name
                .to_str()
                .and_then(|name| name.strip_prefix(PREFIX)?.split_once('-')?.0.parse::<u32>().ok());
            if owner.is_some_and(|pid| !Path::new(&format!("/proc/{pid}")).exists()) {
                let _ = fs::remove_dir(entry.path());
            }
        }
    }
}

impl Cgroup {
    /// One that another process made, and will remove.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let open = |name| File::options().write(true).open(folder.join(name));
        let members = open("tasks").or_else(|_| open("cgroup.procs"))?;
        Ok(Self { folder: folder.to_owned(), members, is_own: false })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn killed_for_memory(&self) -> bool {
        killed_for_memory_in(&self.folder)
    }
}

fn no_controller() -> io::Error {
    io::Error::other("no cgroup offers the memory controller")
}

pub fn killed_for_memory_in(cgroup: &Path) -> bool {
    let read = |name| fs::read_to_string(cgroup.join(name));
    let events = read("memory.events").or_else(|_| read("memory.oom_control")).unwrap_or_default();
    events.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if self.is_own {
            let _ = fs::remove_dir(&self.folder);
        }
    }
}
