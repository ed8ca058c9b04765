//! Tests leases while hosts are killed or paused, and while the queue is unreachable.

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, BufReader, ErrorKind, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;

use super::*;

test_each_database!(
    no_acknowledged_job_is_lost_or_overlaps_itself_in_100_kills,
    a_job_outlives_its_lease_while_that_is_renewed,
    a_paused_host_aborts_the_job_that_another_has_claimed,
);

const LEASE_FLAG: &str = "--job-lease 1s";
/// The connection of a run that was just aborted closes within this time.
const CLOSE_DELAY: Duration = Duration::from_millis(100);

/// A server that observes jobs from outside, since a killed host loses the end of its log. A run
/// requests `/LABEL/MILLIS`, and is in progress until the response or until it disconnects.
struct RunObserver {
    address: SocketAddr,
    runs: Arc<Mutex<Runs>>,
}

#[derive(Default)]
struct Runs {
    latest_connections: HashMap<String, Arc<TcpStream>>,
    completed: HashSet<String>,
    overlapped: Vec<String>,
    interrupted_count: usize,
}

impl RunObserver {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, runs) = (listener.local_addr().unwrap(), Arc::default());
        let shared_runs = Arc::clone(&runs);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let runs = Arc::clone(&shared_runs);
                thread::spawn(move || observe_run(Arc::new(stream), &runs));
            }
        });
        Self { address, runs }
    }
}

/// Returns whether the client of `stream` stays connected for `duration`.
fn is_connected_for(stream: &TcpStream, duration: Duration) -> bool {
    thread::sleep(duration);
    stream.set_nonblocking(true).unwrap();
    (stream.peek(&mut [0])).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

fn observe_run(stream: Arc<TcpStream>, runs: &Mutex<Runs>) -> Option<()> {
    let lines = BufReader::new(&*stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let mut fields = head.first()?.split(['/', ' ']).skip(2);
    let (label, millis) = (fields.next()?.to_owned(), fields.next()?.parse().ok()?);
    let previous = runs
        .lock()
        .latest_connections
        .insert(label.clone(), Arc::clone(&stream));
    if previous.is_some_and(|previous| is_connected_for(&previous, CLOSE_DELAY)) {
        runs.lock().overlapped.push(label.clone());
    }
    let is_completed = is_connected_for(&stream, Duration::from_millis(millis));
    let is_latest = {
        let connections = &mut runs.lock().latest_connections;
        let is_latest = (connections.get(&label)).is_some_and(|other| Arc::ptr_eq(other, &stream));
        is_latest && connections.remove(&label).is_some()
    };
    // A later run has begun. The response is withheld, so that even a short run is still connected.
    if !is_latest && is_connected_for(&stream, CLOSE_DELAY) {
        runs.lock().overlapped.push(label.clone());
    }
    let mut runs = runs.lock();
    if !is_completed {
        runs.interrupted_count += 1;
        return None;
    }
    runs.completed.insert(label);
    (&*stream)
        .write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n")
        .ok()
}

fn no_acknowledged_job_is_lost_or_overlaps_itself_in_100_kills(database: &QueueDatabase) {
    let (observer, mut random) = (RunObserver::start(), fastrand::Rng::with_seed(17));
    let flags = format!("{LEASE_FLAG} --allow-outbound http://{}", observer.address);
    let start_host = || database.run(&flags).start();
    let mut hosts = vec![start_host(), start_host()];
    let mut acknowledged = Vec::new();
    for round in 0..100 {
        let host = hosts.swap_remove(random.usize(..hosts.len()));
        // The delay starts at an enqueue, so that a slow machine still has jobs in progress.
        let (kill_index, kill_delay) = (
            random.u32(..10),
            Duration::from_micros(random.u64(..30_000)),
        );
        let kill_host = || {
            thread::sleep(kill_delay);
            host.signal(Signal::KILL);
        };
        thread::scope(|scope| {
            for index in 0..20 {
                if index == kill_index {
                    scope.spawn(kill_host);
                }
                // Some jobs last longer than their lease, and some fail their first attempt.
                let millis = if index == 0 && round % 4 == 0 {
                    1300
                } else {
                    index * 7 % 60
                };
                let (label, failures) = (format!("{round}-{index}"), u8::from(index % 5 == 4));
                let url = format!("http://{}/{label}/{millis}", observer.address);
                let target = format!("/jobs/retried?label={label}&failures={failures}&url={url}");
                match host.request("POST", target).start().try_wait_for_reply() {
                    Ok(reply) if reply.status == 200 => acknowledged.push(label),
                    Ok(reply) => reply.assert_retryable_503(),
                    Err(_) => break,
                }
            }
        });
        drop(host);
        hosts.push(start_host());
    }
    wait_until("every acknowledged job has completed", || {
        let runs = observer.runs.lock();
        acknowledged
            .iter()
            .all(|label| runs.completed.contains(label))
    });
    assert_eq!(hosts[0].get("/errors").json(), json!([]), "failed jobs");
    let runs = observer.runs.lock();
    assert_eq!(runs.overlapped, [""; 0]);
    let counts = [acknowledged.len(), runs.interrupted_count];
    assert!(
        counts[0] >= 200 && counts[1] >= 10,
        "acknowledged jobs and interrupted runs: {counts:?}"
    );
}

fn a_job_outlives_its_lease_while_that_is_renewed(database: &QueueDatabase) {
    let hosts = [(); 2].map(|()| database.run("--job-lease 3s").start());
    enqueue(&hosts[0], "plain", "long", "sleep_ms=4500");
    wait_until("the job ends", || {
        find_all_lines(&hosts, "long ends").len() == 1
    });
    assert_eq!(find_all_lines(&hosts, "long begins").len(), 1);
}

#[test]
fn a_sqlite_transaction_that_outlasts_the_lease_interrupts_no_job() {
    let database = QueueDatabase::new_sqlite();
    let owner = database.run("--job-lease 3s").start();
    enqueue(&owner, "plain", "long", &format!("sleep_ms={HOUR_MS}"));
    owner.log.wait_for_line("long begins");
    let other = database.run("--job-lease 3s").start();
    let url = database.get_url();
    let connection = rusqlite::Connection::open(url.strip_prefix("sqlite:").unwrap()).unwrap();
    connection.execute_batch("begin immediate").unwrap();
    thread::sleep(Duration::from_millis(3500));
    // The other host gets the write lock first, and finds that the lease has expired.
    owner.signal(Signal::STOP);
    connection.execute_batch("commit").unwrap();
    enqueue(&other, "plain", "first", "");
    other.log.wait_for_line("first ends");
    owner.signal(Signal::CONT);
    enqueue(&owner, "plain", "second", "");
    owner.log.assert_not_contains("was aborted");
    owner.log.assert_logged_once("long begins");
    other.log.assert_not_contains("long begins");

    drop(owner);
    other.log.wait_for_line("long begins attempt=1");
}

fn a_paused_host_aborts_the_job_that_another_has_claimed(database: &QueueDatabase) {
    let paused = database.run("--job-lease 3s").start();
    enqueue(&paused, "plain", "long", &format!("sleep_ms={HOUR_MS}"));
    // No transaction is in progress between a job's start and the first renewal.
    paused.log.wait_for_line("long begins");
    paused.signal(Signal::STOP);
    let other = database.run("--job-lease 10m").start();
    other.log.wait_for_line("long begins attempt=1");
    paused.signal(Signal::CONT);
    paused
        .log
        .wait_for_line("job `plain` was aborted, because its lease");
    // The paused host's release is fenced, so it cannot claim the job again.
    wait_for_runs(&paused, "plain", "interrupted", 1);
    enqueue(&paused, "plain", "later", "delay_ms=200");
    wait_until("the later job ends", || {
        [&paused, &other]
            .iter()
            .any(|host| host.log.text().contains("later ends"))
    });
    paused.log.assert_logged_once("long begins");
    other.log.assert_logged_once("long begins");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_is_aborted_during_an_outage_and_runs_again_after_it() {
    let mut database = QueueDatabase::new_postgres();
    let host = database.run("--job-lease 2s").start();
    enqueue(&host, "plain", "long", &format!("sleep_ms={HOUR_MS}"));
    host.log.wait_for_line("long begins");
    let QueueDatabase::Postgres(server) = &mut database else {
        unreachable!()
    };
    server.kill();
    host.log
        .wait_for_line("because its lease could not be renewed in time (--job-lease = 2s)");
    host.wait_for_status("jobs_app", "jobs_running", 0);
    host.post("/jobs/plain", "").assert_retryable_503();
    server.restart();
    host.log.wait_for_lines(2, "long begins attempt=1");
}
