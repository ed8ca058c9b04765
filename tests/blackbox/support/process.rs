//! Reads a host process's exit status and resource usage from the kernel.

use std::fs;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process, waitid};

use super::wait_until;

pub struct Process(pub(super) Pid);

impl Process {
    /// Waits for the process to exit, and does not reap it.
    #[track_caller]
    pub fn wait_for_exit(&self) -> WaitIdStatus {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let poll_exit = || waitid(WaitId::Pid(self.0), options).unwrap();
        wait_until("the host exits", || poll_exit().is_some());
        poll_exit().unwrap()
    }

    /// Returns a size field of `/proc/PID/status`, such as `VmHWM`, in bytes.
    pub fn read_status_bytes(&self, field: &str) -> usize {
        let status = fs::read_to_string(self.get_proc_path("status")).unwrap();
        let mut words = status.split_once(field).unwrap().1.split_whitespace();
        words.nth(1).unwrap().parse::<usize>().unwrap() * 1024
    }

    /// Returns the resident anonymous memory, except that of mappings with the size of a fiber's stack.
    pub fn read_anonymous_bytes_without_stacks(&self) -> usize {
        const STACK_KIB: usize = 2048;
        let smaps = fs::read_to_string(self.get_proc_path("smaps")).unwrap();
        let list_kib = |field: &'static str| {
            smaps.lines().filter_map(move |line| {
                let value = line.strip_prefix(field)?.trim_end_matches("kB");
                value.trim().parse::<usize>().ok()
            })
        };
        let mappings = list_kib("Size:").zip(list_kib("Anonymous:"));
        let others = mappings.filter(|(size, _)| *size != STACK_KIB);
        others.map(|(_, resident)| resident * 1024).sum()
    }

    /// Returns the number of bytes that the process and its exited children have read.
    pub fn count_read_bytes(&self) -> usize {
        let counters = fs::read_to_string(self.get_proc_path("io")).unwrap();
        let count = counters
            .lines()
            .find_map(|line| line.strip_prefix("rchar: "));
        count.unwrap().parse().unwrap()
    }

    pub fn count_descriptors(&self) -> usize {
        fs::read_dir(self.get_proc_path("fd")).unwrap().count()
    }

    /// Returns what each open descriptor refers to, such as a path or `socket:[7]`.
    pub fn list_descriptor_targets(&self) -> Vec<String> {
        let entries = fs::read_dir(self.get_proc_path("fd")).unwrap().flatten();
        let targets = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
        Vec::from_iter(targets.map(|target| target.display().to_string()))
    }

    pub fn count_threads(&self) -> usize {
        fs::read_dir(self.get_proc_path("task")).map_or(0, Iterator::count)
    }

    /// Returns the nice value of each thread that is named `name`.
    pub fn list_nice_values(&self, name: &str) -> Vec<i32> {
        let threads = fs::read_dir(self.get_proc_path("task")).unwrap().flatten();
        let read_nice_value = |thread: fs::DirEntry| {
            let stat = fs::read_to_string(thread.path().join("stat")).ok()?;
            let (_, fields) = stat.split_once(&format!("({name}) "))?;
            fields.split(' ').nth(16)?.parse().ok()
        };
        threads.filter_map(read_nice_value).collect()
    }

    /// Sets the soft `RLIMIT_FSIZE`, in bytes.
    pub fn set_file_size_limit(&self, current: Option<u64>) {
        use rustix::process::{Resource, Rlimit, prlimit};
        let maximum = None;
        prlimit(Some(self.0), Resource::Fsize, Rlimit { current, maximum }).unwrap();
    }

    /// Returns a child of any of the process's threads.
    pub fn find_child(&self) -> Option<Self> {
        let threads = fs::read_dir(self.get_proc_path("task")).ok()?.flatten();
        let lists =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
        let pid = String::from_iter(lists)
            .split_whitespace()
            .next()?
            .parse()
            .ok()?;
        Pid::from_raw(pid).map(Self)
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(self.0, signal).unwrap();
    }

    /// Returns whether the process has received SIGKILL or no longer exists. It need not be a child
    /// of the test.
    pub fn is_killed(&self) -> bool {
        let Ok(status) = fs::read_to_string(self.get_proc_path("status")) else {
            return true;
        };
        let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        let mask = u64::from_str_radix(pending.unwrap().trim(), 16).unwrap();
        mask & (1 << (Signal::KILL.as_raw() - 1)) != 0
    }

    fn get_proc_path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.0.as_raw_nonzero())
    }
}
