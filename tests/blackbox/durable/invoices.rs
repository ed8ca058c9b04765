//! Tests the example `invoices` with its config file, following its README. The example's own tests
//! cover the embedded defaults.

use std::fs;

use url::{Position, Url};

use crate::support::{
    servers::{Mock, Postgres, SeaweedFs, Smtp},
    *,
};

const COMPONENT_PATH: &str = "../../target/wasm32-wasip2/release/invoices.wasm";

#[test]
#[ignore = "needs PostgreSQL, SeaweedFS and aiosmtpd"]
fn invoices_runs_on_postgres_s3_and_smtp_by_config_alone() {
    let config = fs::read_to_string(workspace().join("examples/invoices/servers.toml")).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let config_path = directory.path().join("servers.toml");
    let component = guest("invoices").to_str().unwrap();
    fs::write(&config_path, config.replace(COMPONENT_PATH, component)).unwrap();
    let (postgres, s3, smtp) = (Postgres::start(), SeaweedFs::start(), Smtp::start());
    let receiver = Mock::start();
    let build_command = |args: &str| {
        (sillo_host(args).arg("--config").arg(&config_path))
            .host_env("DATABASE_URL", postgres.url())
            .host_env("BUCKET_URL", s3.format_url("files"))
            .host_env("MAIL_URL", smtp.url())
    };
    let run = build_command("run --listen 127.0.0.1:0").admin();
    let refusal = run.clone().assert_exit_code(3);
    refusal.assert_contains_all(&["sillo-host migrate"]);
    build_command("migrate --app invoices").assert_exit_code(0);
    let run = run.arg("--allow-outbound").arg(receiver.url(""));
    let host = run.start_until_ready();

    let parse_created = |reply: Reply| reply.assert_status(201).parse::<Value>().unwrap();
    let user = json!({ "name": "Ada", "email": "ada@example.test" }).to_string();
    let credentials = parse_created(host.post("/users", user.clone()));
    host.post("/users", user).assert_problem(409);
    let mut messages = Vec::new();
    wait_until("the welcome mail arrives", || {
        messages = smtp.take_messages();
        !messages.is_empty()
    });
    assert_eq!(messages[0].recipients, ["ada@example.test"]);
    assert_eq!(messages[0].parse().subject(), Some("Welcome to Invoices"));

    let send_request = |method: &str, target: &str, body: Vec<u8>| {
        let api_key = credentials["api_key"].as_str().unwrap();
        let request = host.request(method, target).header("x-api-key", api_key);
        request.body(body).send()
    };
    let send_json =
        |method, target, body: Value| send_request(method, target, body.to_string().into());
    let invoice = json!({ "customer": "Acme", "amount_cents": 1250 });
    send_json("POST", "/invoices", invoice).assert_status(201);
    let (target, content) = ("/invoices/1/attachment", random_bytes(9 * MIB));
    send_request("PUT", &format!("{target}?name=scan.pdf"), content.clone()).assert_ok();
    assert!(send_request("GET", target, Vec::new()).body == content);
    let link = parse_created(send_request("POST", &format!("{target}/links"), Vec::new()));
    let url = Url::parse(link["url"].as_str().unwrap()).unwrap();
    let address = url.authority().parse().unwrap();
    assert_ne!(address, host.address);
    let download = Client::new(address)
        .with_authority(url.authority())
        .request("GET", &url[Position::BeforePath..]);
    assert!(download.send().body == content);

    let set_webhook = |path| send_json("PUT", "/webhook", json!({ "url": receiver.url(path) }));
    set_webhook("/status/503").assert_ok();
    let paid = send_request("POST", "/invoices/1/payment", Vec::new());
    assert_eq!(paid.json()["is_paid"], true);
    wait_until("the webhook fails", || receiver.count_requests("/503") > 0);
    set_webhook("/status/200").assert_ok();
    wait_until("the webhook is retried", || {
        receiver.count_requests("/200") == 1
    });
    host.stop();
    assert!(smtp.take_messages().is_empty());
    assert!(!directory.path().join(".sillo").exists());
}
