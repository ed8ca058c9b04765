//! Divides the process's threads between the apps, the compiler processes and the host itself.

use std::{fs, path::Path, thread::available_parallelism};

use rustix::process::{Resource, getrlimit, getuid};

use crate::{
    config::HostSettings,
    runtime::{MAX_COMPILERS, compile},
};

/// Apps' threads mostly wait for a disk or a name server, so there can be many for each core.
const APP_THREADS_PER_CORE: usize = 64;
/// Each thread has memory mappings, of which the host reserves only a few thousand for itself.
const MAX_APP_THREADS: usize = 512;
/// With fewer, one slow statement would delay every other tenant's.
const MIN_APP_THREADS: usize = 2;
/// The host's threads besides its workers: 8 in the blocking pool, 2 for the admin listener, 2
/// epoch tickers, the log's, the main thread, and 2 for threads that are exiting.
const OTHER_HOST_THREADS: usize = 16;
/// Above this `RLIMIT_NPROC`, the user's other processes are not worth counting.
const LARGE_PROCESS_LIMIT: usize = 16_384;

#[derive(Debug, PartialEq)]
struct ThreadPlan {
    app_threads: usize,
    /// The threads of each compiler process, besides its main thread.
    compiler_threads: usize,
}

/// Limits the threads of each compiler process, and returns how many threads apps may hold.
pub(super) fn divide_threads(settings: &HostSettings) -> usize {
    let core_count = available_parallelism().map_or(1, usize::from);
    let limits = [read_user_limit(), read_cgroup_limit()];
    let limit = limits.into_iter().flatten().min().unwrap_or(usize::MAX);
    let plan = plan_threads(limit, settings.workers, core_count);
    compile::set_thread_limit(plan.compiler_threads);
    plan.app_threads
}

fn plan_threads(limit: usize, worker_count: usize, core_count: usize) -> ThreadPlan {
    let available = limit.saturating_sub(worker_count + OTHER_HOST_THREADS);
    let compiler_threads = (available / 4 / MAX_COMPILERS).clamp(1, core_count);
    let app_threads = available.saturating_sub(MAX_COMPILERS * (1 + compiler_threads));
    let machine_limit = (APP_THREADS_PER_CORE * core_count).min(MAX_APP_THREADS);
    ThreadPlan {
        app_threads: app_threads.clamp(MIN_APP_THREADS, machine_limit),
        compiler_threads,
    }
}

/// Returns `RLIMIT_NPROC`, less the threads of the user's other processes.
fn read_user_limit() -> Option<usize> {
    let limit = usize::try_from(getrlimit(Resource::Nproc).current?).ok()?;
    // The kernel does not apply the limit to root, whose threads include the kernel's own.
    if limit > LARGE_PROCESS_LIMIT || getuid().is_root() {
        return Some(limit);
    }
    let count_threads = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let is_same_user = parse_status_field(&status, "Uid:")? == getuid().as_raw() as usize;
        parse_status_field(&status, "Threads:")
            .filter(|_| is_same_user && pid != std::process::id())
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    Some(limit.saturating_sub(entries.filter_map(count_threads).sum()))
}

/// Returns how many threads the process's cgroup and its ancestors leave for this process.
fn read_cgroup_limit() -> Option<usize> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let free_count = count_free_pids(&memberships, Path::new("/sys/fs/cgroup"))?;
    Some(free_count + parse_status_field(&status, "Threads:")?)
}

/// `memberships` is the text of `/proc/self/cgroup`, and `root` is where cgroups are mounted.
fn count_free_pids(memberships: &str, root: &Path) -> Option<usize> {
    let directories = memberships.lines().filter_map(|line| {
        // Version 2 has no controller names, and version 1 has a directory for each controller.
        let (controller, path) = line.split_once(':')?.1.split_once(":/")?;
        matches!(controller, "" | "pids").then(|| root.join(controller).join(path))
    });
    let count_free = |directory: &Path| {
        let read_count = |name| {
            let text = fs::read_to_string(directory.join(name)).ok()?;
            text.trim().parse::<usize>().ok()
        };
        Some(read_count("pids.max")?.saturating_sub(read_count("pids.current")?))
    };
    let count_in_ancestors = |directory: std::path::PathBuf| {
        let ancestors = directory.ancestors();
        let cgroups = ancestors.take_while(|ancestor| ancestor.starts_with(root));
        cgroups.filter_map(count_free).min()
    };
    directories.filter_map(count_in_ancestors).min()
}

/// Returns the first number on the line of `/proc/PID/status` that starts with `name`.
fn parse_status_field(status: &str, name: &str) -> Option<usize> {
    let values = status.lines().find_map(|line| line.strip_prefix(name))?;
    values.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plan_fits_the_limit_and_is_bounded_without_one() {
        for (limit, core_count, app_threads, compiler_threads) in [
            (usize::MAX, 2, 128, 2),
            (usize::MAX, 64, 512, 64),
            (256, 64, 128, 11),
            (64, 2, 34, 2),
            (8, 2, 2, 1),
        ] {
            let expected = ThreadPlan {
                app_threads,
                compiler_threads,
            };
            assert_eq!(plan_threads(limit, core_count, core_count), expected);
        }
    }

    #[test]
    fn the_fullest_ancestor_of_the_cgroup_decides() {
        let root = tempfile::tempdir().unwrap();
        for (path, max, current) in [
            ("slice", "100", "70"),
            ("slice/unit", "max", "5"),
            ("pids", "20", "4"),
        ] {
            let directory = root.path().join(path);
            fs::create_dir_all(&directory).unwrap();
            fs::write(directory.join("pids.max"), format!("{max}\n")).unwrap();
            fs::write(directory.join("pids.current"), current).unwrap();
        }
        let count = |memberships| count_free_pids(memberships, root.path());
        assert_eq!(count("0::/slice/unit\n"), Some(30));
        assert_eq!(count("8:pids:/docker/id\n4:memory:/slice\n"), Some(16));
        assert_eq!(count("0::/\n"), None);
    }
}
