//! Tests TLS and authentication.

use super::*;

const STARTTLS: &str = "--tlscert cert.pem --tlskey key.pem";

#[test]
#[ignore = "needs aiosmtpd"]
fn a_certificate_must_be_trusted_and_match_the_host_name() {
    for (scheme, options) in [
        ("smtp", &*format!("{STARTTLS} --no-requiretls")),
        ("smtps", "--smtpscert cert.pem --smtpskey key.pem"),
    ] {
        let smtp = Smtp::start_with_arguments(&format!("{options} ."));
        let certificate = smtp.get_certificate_path();
        let url = format!("{scheme}://localhost:{}", smtp.port);
        let trusting_url = format!("{url}?sslrootcert={}", certificate.display());
        for launch in [
            run_with_server(&trusting_url),
            run_with_server(&url).host_env("SSL_CERT_FILE", &certificate),
        ] {
            send_mail(&launch.start(), &describe_mail_to("ada")).assert_ok();
            assert!(smtp.take_only_message().is_encrypted);
        }
        for url in [url, trusting_url.replace("//localhost", "//127.0.0.1")] {
            let host = run_with_server(&url).start();
            let cause = "certificate is not trusted";
            assert_error_contains(&host, &describe_mail_to("ada"), "Unavailable", cause);
        }
        assert!(smtp.take_messages().is_empty());
    }
}

#[test]
#[ignore = "needs aiosmtpd"]
fn plain_text_is_used_only_where_the_url_allows_it() {
    let smtp = Smtp::start();
    let host = run_with_server(&format!("{}?sslmode=verify-full", smtp.url())).start();
    let cause = "does not offer STARTTLS";
    assert_error_contains(&host, &describe_mail_to("ada"), "Unavailable", cause);
    assert!(smtp.take_messages().is_empty());

    let smtp = Smtp::start_with_arguments(&format!("{STARTTLS} --no-requiretls ."));
    let host = run_with_server(&format!("{}?sslmode=disable", smtp.url())).start();
    send_mail(&host, &describe_mail_to("ada")).assert_ok();
    assert!(!smtp.take_only_message().is_encrypted);
}

#[test]
#[ignore = "needs aiosmtpd"]
fn credentials_are_sent_and_their_refusal_is_worth_a_retry() {
    assert_authentication_works("PLAIN");
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_server_that_offers_only_auth_login_is_supported() {
    assert_authentication_works("LOGIN");
}

fn assert_authentication_works(mechanism: &str) {
    let smtp = Smtp::start_with_arguments(&format!("{STARTTLS} . s3cr@t/pass {mechanism}"));
    let start_host = |credentials: &str| {
        let launch = run_with_server(&format!("smtp://{credentials}localhost:{}", smtp.port));
        launch
            .host_env("SSL_CERT_FILE", smtp.get_certificate_path())
            .start()
    };
    let description = describe_mail_to("ada");
    send_mail(&start_host("mailer:s3cr%40t%2Fpass@"), &description).assert_ok();
    smtp.take_only_message();

    let host = start_host("mailer:wrong-password@");
    assert_error_contains(
        &host,
        &description,
        "Unavailable",
        "refused authentication (535",
    );
    host.stop().assert_not_contains("wrong-password");
    assert_error_contains(&start_host(""), &description, "Unavailable", "(530 5.7.0)");
}
