//! Tests `push`, and pulls by the commands and by the host, against a real OCI registry.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::{cli_support::serve_fixed_response, fixture::*};
use crate::support::{
    servers::{REGISTRY_PASSWORD, REGISTRY_USERNAME, Registry},
    *,
};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";

fn compute_digest(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn build_push(package: &str, reference: &str) -> Launch {
    sillo_host("push").arg(guest(package)).arg(reference)
}

/// Pushes the guest `package` as `reference`, and returns its reference by digest.
#[track_caller]
fn push_guest(package: &str, reference: &str) -> String {
    let output = build_push(package, reference).capture_output(0);
    output.stdout.trim_end().into()
}

fn format_pulled_app(name: &str, reference: &str) -> String {
    format!(
        "[apps.{name}]\ncomponent = '{reference}'\nhosts = ['{name}.test']\nenv.NAME = '{name}'\n"
    )
}

fn list_cache_files(config_dir: &ConfigDirectory, kind: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(config_dir.path(".sillo/oci/v1").join(kind)).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn fetch_manifest(registry: &Registry, tag: &str) -> Reply {
    let path = format!("/v2/shop/manifests/{tag}");
    (registry.client()).get_with_headers(&path, &[("accept", MANIFEST_TYPE)])
}

/// Stores `manifest` in the repository `shop`, and returns its descriptor.
fn put_manifest(registry: &Registry, tag: &str, manifest: &Value) -> Value {
    let (media_type, text) = (
        manifest["mediaType"].as_str().unwrap(),
        manifest.to_string(),
    );
    let request = (registry.client()).request("PUT", format!("/v2/shop/manifests/{tag}"));
    (request
        .header("content-type", media_type)
        .body(text.clone())
        .send())
    .assert_status(201);
    json!({ "mediaType": media_type, "digest": compute_digest(&text), "size": text.len() })
}

#[test]
#[ignore = "needs docker-registry"]
fn push_writes_the_cncf_layout_and_prints_the_reference_by_digest() {
    let registry = Registry::start();
    let pushed = push_guest("probe", &registry.format_reference("shop:v1"));
    let reply = fetch_manifest(&registry, "v1");
    let expected = format!("shop@{}", compute_digest(&reply.body));
    assert_eq!(pushed, registry.format_reference(&expected));
    let (manifest, digest) = (reply.json(), compute_digest(read_guest("probe")));
    assert_eq!(manifest["mediaType"], MANIFEST_TYPE);
    assert_eq!(
        manifest["config"]["mediaType"],
        "application/vnd.wasm.config.v0+json"
    );
    let [layer] = &manifest["layers"].as_array().unwrap()[..] else {
        panic!("expected one layer in {manifest}");
    };
    assert_eq!(
        [&layer["mediaType"], &layer["digest"]],
        ["application/wasm", &digest]
    );

    let config_path = format!(
        "/v2/shop/blobs/{}",
        manifest["config"]["digest"].as_str().unwrap()
    );
    let config = registry.client().get(config_path).json();
    assert_eq!([&config["architecture"], &config["os"]], ["wasm", "wasip2"]);
    assert_eq!(config["layerDigests"], json!([digest]));
    humantime::parse_rfc3339(config["created"].as_str().unwrap()).unwrap();
    for (key, prefix) in [("imports", "wasi:"), ("exports", "sillo:host/")] {
        let names: Vec<String> = serde_json::from_value(config["component"][key].clone()).unwrap();
        assert!(
            names.iter().any(|name| name.starts_with(prefix)),
            "{names:?}"
        );
        // The names inside nested components have no package.
        assert!(names.iter().all(|name| name.contains(':')), "{names:?}");
    }
    let push = build_push("probe", &registry.format_reference("shop:v2"));
    push.on_terminal()
        .assert_exit_code(0)
        .assert_order(&["Pushing", "shop@sha256:"]);
}

#[test]
#[ignore = "needs docker-registry"]
fn deploy_pulls_by_tag_or_digest_and_reads_the_layouts_of_other_tools() {
    let registry = Registry::start();
    let by_digest = push_guest("probe", &registry.format_reference("shop:v1"));
    let (config_dir, host) = start_empty_host();
    host.operator().create_app("shop");
    let deploy = |reference: &str| {
        host.admin_command("deploy --app shop --json")
            .arg(reference)
    };

    let mut manifest = fetch_manifest(&registry, "v1").json();
    let layer = manifest["layers"][0].clone();
    manifest["layers"][0]["mediaType"] = "application/vnd.wasm.content.layer.v1+wasm".into();
    let mut entry = put_manifest(&registry, "spin", &manifest);
    entry["platform"] = json!({ "architecture": "wasm", "os": "wasip2" });
    manifest["layers"][0]["mediaType"] = "application/vnd.oci.image.layer.v1.tar".into();
    let mut container = put_manifest(&registry, "container", &manifest);
    container["platform"] = json!({ "architecture": "amd64", "os": "linux" });
    let index =
        json!({ "schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": [container, entry] });
    put_manifest(&registry, "index", &index);
    let by_tag = ["shop:v1", "shop:spin", "shop:index"].map(|path| registry.format_reference(path));
    for reference in by_tag.iter().chain([&by_digest]) {
        assert_eq!(
            deploy(reference).capture_output(0).parse_json()["digest"],
            layer["digest"]
        );
    }
    host.assert_serves("shop");
    assert!(!config_dir.path(".sillo/oci").exists(), "the host pulled");

    for (tag, size) in [("huge", 1_u64 << 30), ("understated", 100)] {
        manifest["layers"][0] = layer.clone();
        manifest["layers"][0]["size"] = size.into();
        put_manifest(&registry, tag, &manifest);
    }
    for (path, expected) in [
        ("shop:container", "0 layers of type application/wasm"),
        ("shop:huge", "larger than the limit of 256 MiB"),
        ("shop:understated", "larger than the 100 bytes"),
        ("shop:missing", "no such tag"),
        ("Shop:v1", "lower case"),
    ] {
        deploy(&registry.format_reference(path))
            .assert_exit_code(2)
            .assert_logged_once(expected);
    }
}

#[test]
#[ignore = "needs docker-registry"]
fn a_modified_layer_or_manifest_is_rejected_and_not_cached() {
    let registry = Registry::start();
    let by_digest = push_guest("probe", &registry.format_reference("shop:v1"));
    let mut component = read_guest("probe");
    let layer_path = registry.get_blob_path(&compute_digest(&component));
    *component.last_mut().unwrap() ^= 1;
    fs::write(layer_path, component).unwrap();
    let config_dir = ConfigDirectory::new(format_pulled_app("shop", &by_digest));
    config_dir
        .command("check")
        .assert_exit_code(2)
        .assert_logged_once("digest");
    assert_eq!(
        list_cache_files(&config_dir, "components"),
        [] as [PathBuf; 0]
    );

    let other_digest = compute_digest(read_guest("hello"));
    push_guest("hello", &registry.format_reference("shop:v2"));
    let manifest_path = registry.get_blob_path(by_digest.split_once('@').unwrap().1);
    fs::write(manifest_path, fetch_manifest(&registry, "v2").body).unwrap();
    let log = config_dir.command("check").assert_exit_code(2);
    log.assert_logged_once("digest mismatch");
    log.assert_not_contains(&other_digest);
}

#[test]
#[ignore = "needs docker-registry"]
fn a_reload_resolves_a_tag_and_a_restart_needs_no_registry() {
    let mut registry = Registry::start();
    let by_tag = registry.format_reference("shop:latest");
    let by_digest = push_guest("probe", &by_tag);
    let config = format_pulled_app("shop", &by_tag) + &format_pulled_app("pinned", &by_digest);
    let (config_dir, host) = serve_config(config);
    host.assert_serves("shop");
    assert_eq!(host.reload(0), ["pinned: unchanged", "shop: unchanged"]);
    push_guest("hello", &by_tag);
    assert_eq!(host.reload(0), ["pinned: unchanged", "shop: replaced"]);
    let assert_both_serve = |host: &Host| {
        assert_eq!(
            host.app_client("shop").get("/").assert_ok(),
            "Hello, World!"
        );
        host.assert_serves("pinned");
    };
    assert_both_serve(&host);

    host.stop();
    for path in list_cache_files(&config_dir, "components") {
        File::options()
            .write(true)
            .open(path)
            .unwrap()
            .set_len(100)
            .unwrap();
    }
    let host = config_dir.start();
    assert_both_serve(&host);

    // A component with no exports fails to load, so it must not be what the restart uses.
    config_dir.write("empty.wasm", b"\0asm\x0d\0\x01\0");
    let push = sillo_host("push").arg(config_dir.path("empty.wasm"));
    push.arg(&by_tag).assert_exit_code(0);
    assert_contains(&host.reload(1)[1], "shop: failed");

    registry.stop();
    let report = host.reload(1);
    assert_eq!(report[0], "pinned: unchanged");
    assert_contains(&report[1], "cannot connect to the registry");
    assert_both_serve(&host);
    host.stop();
    assert_both_serve(&config_dir.start());
}

#[test]
#[ignore = "needs docker-registry"]
fn a_tag_that_has_never_started_is_resolved_again_or_else_uses_its_last_pull() {
    let mut registry = Registry::start();
    let reference = registry.format_reference("shop:v1");
    let config_dir = ConfigDirectory::new(format_pulled_app("shop", &reference));
    config_dir.write("empty.wasm", b"\0asm\x0d\0\x01\0");
    let push = sillo_host("push").arg(config_dir.path("empty.wasm"));
    push.arg(&reference).assert_exit_code(0);
    config_dir.command("check").assert_exit_code(2);
    push_guest("probe", &reference);
    config_dir.command("check").assert_exit_code(0);

    registry.stop();
    let host = config_dir.start();
    host.assert_serves("shop");
    host.stop().assert_logged_once("using the last pull");
    (config_dir.start().stop()).assert_not_contains("using the last pull");
}

#[test]
#[ignore = "needs docker-registry"]
fn pulls_that_the_config_no_longer_names_are_collected() {
    let registry = Registry::start();
    let kept = format_pulled_app(
        "kept",
        &push_guest("probe", &registry.format_reference("kept")),
    );
    let old = format_pulled_app(
        "old",
        &push_guest("hello", &registry.format_reference("old")),
    );
    let (config_dir, host) = serve_config(format!("{kept}{old}"));
    let list_files =
        || ["components", "references"].map(|kind| list_cache_files(&config_dir, kind));
    config_dir.write_config(kept);
    host.reload(0);
    host.stop();
    assert_eq!(list_files().map(|files| files.len()), [2, 2]);
    let last_month = SystemTime::now() - Duration::from_secs(30 * 24 * 3600);
    for path in list_files().concat() {
        File::open(path).unwrap().set_modified(last_month).unwrap();
    }
    let _host = config_dir.start();
    wait_until("one pull remains", || {
        list_files().map(|files| files.len()) == [1, 1]
    });
    assert_eq!(fs::read(&list_files()[0][0]).unwrap(), read_guest("probe"));
}

#[test]
#[ignore = "needs docker-registry"]
fn credentials_come_from_docker_or_the_environment_and_are_never_shown() {
    let registry = Registry::start_with_password();
    let (authority, reference) = (
        registry.format_authority(),
        registry.format_reference("shop"),
    );
    let config_dir = ConfigDirectory::new(format_pulled_app("shop", &reference));
    let with_docker_config = |launch: Launch| launch.host_env("DOCKER_CONFIG", config_dir.path(""));
    let push = with_docker_config(build_push("probe", &reference));
    push.clone()
        .assert_exit_code(2)
        .assert_logged_once("docker login");
    let push_with_variables = |target: &str, password: &str| {
        (push.clone().host_env("SILLO_REGISTRY", target))
            .host_env("SILLO_REGISTRY_USERNAME", REGISTRY_USERNAME)
            .host_env("SILLO_REGISTRY_PASSWORD", password)
    };
    for (target, password, expected) in [
        (
            &*authority,
            "hunter2",
            "rejected the credentials from SILLO_REGISTRY_USERNAME",
        ),
        ("registry.test", REGISTRY_PASSWORD, "requires credentials"),
        ("", REGISTRY_PASSWORD, "SILLO_REGISTRY is unset"),
    ] {
        let log = push_with_variables(target, password).assert_exit_code(2);
        log.assert_logged_once(expected);
        log.assert_not_contains(password);
    }
    let log = build_push("probe", &format!("oci://a:hunter2@{authority}/shop")).assert_exit_code(2);
    log.assert_logged_once("cannot contain credentials");
    log.assert_not_contains("hunter2");
    // A proxy would receive the password in plain text.
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    let proxy_url = format!("http://{}", proxy.local_addr().unwrap());
    let push = push_with_variables(&authority, REGISTRY_PASSWORD).host_env("HTTP_PROXY", proxy_url);
    push.without_host_env("NO_PROXY")
        .without_host_env("no_proxy")
        .assert_exit_code(0);
    assert!(proxy.accept().is_err(), "the proxy was used");

    let check = with_docker_config(config_dir.command("check"));
    check
        .assert_exit_code(2)
        .assert_logged_once("requires credentials");
    let auth = BASE64_STANDARD.encode(format!("{REGISTRY_USERNAME}:{REGISTRY_PASSWORD}"));
    config_dir.write(
        "config.json",
        json!({ "auths": { authority: { "auth": auth } } }).to_string(),
    );
    let host = with_docker_config(config_dir.run().flags("--log-level trace")).start_until_ready();
    host.assert_serves("shop");
    let log = host.stop();
    log.assert_not_contains(REGISTRY_PASSWORD);
    log.assert_not_contains(&auth);
}

#[test]
#[ignore = "needs docker-registry"]
fn a_registry_with_tls_needs_a_trusted_certificate_and_serves_run_and_inspect() {
    let certificate = Certificate::new("127.0.0.1");
    let registry = Registry::start_with_tls(&certificate);
    let reference = registry.format_reference("team/shop:v1");
    build_push("probe", &reference)
        .assert_exit_code(2)
        .assert_logged_once("certificate");
    let directory = ConfigDirectory::new(NO_APPS);
    directory.write("ca.pem", certificate.pem());
    let with_ca = |launch: Launch| launch.host_env("SSL_CERT_FILE", directory.path("ca.pem"));
    with_ca(build_push("probe", &reference)).assert_exit_code(0);

    let with_data_dir = |launch: Launch| launch.arg("--data-dir").arg(directory.path("data"));
    let inspect = with_data_dir(sillo_host("inspect").arg(&reference));
    with_ca(inspect)
        .assert_exit_code(0)
        .assert_contains_all(&["/hello"]);
    // The component is now cached, so a failure to verify the certificate does not stop the start.
    let host = with_data_dir(run_path(&reference)).start();
    assert_eq!(host.get("/hello").assert_ok(), "Hello, World!");
    host.log.wait_for_line("shop | up 1");
}

#[test]
#[ignore = "needs docker-registry"]
fn credentials_are_exchanged_for_a_token_and_an_invalid_token_fails_only_its_app() {
    let start_registry = |token: &str| {
        let (address, requests) = serve_fixed_response(200, json!({ "token": token }).to_string());
        let url = format!("http://{address}/token");
        (Registry::start_with_token_service(&url), requests)
    };
    let ((registry, requests), (broken, broken_requests)) =
        (start_registry("valid"), start_registry("line\nbreak"));
    let with_credentials = |launch: Launch| {
        (launch.host_env("SILLO_REGISTRY", registry.format_authority()))
            .host_env("SILLO_REGISTRY_USERNAME", REGISTRY_USERNAME)
            .host_env("SILLO_REGISTRY_PASSWORD", REGISTRY_PASSWORD)
    };
    let reference = registry.format_reference("shop");
    with_credentials(build_push("probe", &reference)).assert_exit_code(0);
    let auth = BASE64_STANDARD.encode(format!("{REGISTRY_USERNAME}:{REGISTRY_PASSWORD}"));
    assert_contains(&requests.try_recv().unwrap(), &auth);

    let other = format_pulled_app("other", &broken.format_reference("other"));
    let config_dir = ConfigDirectory::new(format_pulled_app("shop", &reference) + &other);
    let host = with_credentials(config_dir.run()).start_until_ready();
    host.assert_serves("shop");
    host.log.wait_for_line("sent an invalid response");
    assert_not_contains(&broken_requests.try_recv().unwrap(), &auth);
    host.stop();
}
