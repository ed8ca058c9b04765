//! Tests what a recipient receives, and that no value can add a header or a recipient.

use mail_parser::AddressList;

use super::*;

fn list_mailboxes(list: Option<AddressList<'_>>) -> Vec<(&str, &str)> {
    let mailboxes = list.unwrap().mailboxes();
    let pairs = mailboxes.map(|entry| (entry.name().unwrap_or(""), entry.address().unwrap()));
    pairs.collect()
}

#[test]
#[ignore = "needs aiosmtpd"]
fn probe_sends_the_request_body_as_text() {
    let smtp = Smtp::start();
    let launch = run("probe").flags(format!("--mail {} --mail-from", smtp.url()));
    let host = launch.arg("The Shop <shop@example.test>").start();
    host.post("/mail", "Hello\n").assert_ok();
    let mail = smtp.take_only_message();
    assert_eq!(mail.sender, SENDER);
    assert_eq!(mail.recipients, ["user@example.test"]);
    let message = mail.parse();
    assert_eq!(list_mailboxes(message.from()), [("The Shop", SENDER)]);
    assert_eq!(message.body_text(0).unwrap(), "Hello\r\n");
    assert!(message.message_id().unwrap().ends_with("@example.test"));
    assert!(message.date().is_some());
}

#[test]
#[ignore = "needs aiosmtpd"]
fn every_field_arrives_and_bcc_is_only_in_the_envelope() {
    let (smtp, host) = start_with_flags("");
    let subject = "Grüße aus 東京 🎉, ".repeat(5) + "bis bald";
    let description = json!({
        "from": "Replaced <shop@example.test>",
        "sender_name": "Zoë's Café",
        "to": [["Lovelace, Ada", "ada@example.test"], " Bob <bob@Example.TEST>\n"],
        "cc": [["Quote \" and \\", "o'neil+tag@bücher.test"]],
        "bcc": ["hidden@example.test", "ada@example.test"],
        "reply_to": ["help@example.test"],
        "subject": subject,
        "text": "Grüße",
        "html": "<p>Grüße <img src=\"cid:logo\"></p>",
        "headers": [["list-unsubscribe", "<https://example.test/u?id=1>"], ["Message-ID", "<7@shop>"]],
        "attachments": [
            { "name": "Rechnung März.pdf", "content": "%PDF\r\n\n\r\u{0}" },
            { "name": "a\"; b=\".txt", "content": "a,b\n", "content_type": "text/csv; charset=utf-8" },
            { "name": "inner.eml", "content": "Bcc: x@example.test\r\n\r\n" },
            { "name": "logo.png", "content": "png", "content_id": "logo" },
        ],
    });
    send_mail(&host, &description).assert_ok();

    let mail = smtp.take_only_message();
    let copy_address = "o'neil+tag@xn--bcher-kva.test";
    let [ada, bob, hidden] = ["ada", "bob", "hidden"].map(|user| format!("{user}@example.test"));
    assert_eq!(mail.recipients, [&ada, &bob, copy_address, &hidden]);
    assert!(mail.content.is_ascii());
    assert_not_contains(&mail.content, "hidden");
    assert_not_contains(&mail.content, "Bcc");
    let message = mail.parse();
    assert_eq!(list_mailboxes(message.from()), [("Zoë's Café", SENDER)]);
    let expected_to = [("Lovelace, Ada", &*ada), ("Bob", &*bob)];
    assert_eq!(list_mailboxes(message.to()), expected_to);
    assert_eq!(
        list_mailboxes(message.cc()),
        [("Quote \" and \\", copy_address)]
    );
    assert_eq!(
        list_mailboxes(message.reply_to()),
        [("", "help@example.test")]
    );
    assert_eq!(message.subject().unwrap(), subject);
    assert_eq!(message.message_id().unwrap(), "7@shop");
    assert_contains(
        &mail.content,
        "\r\nList-Unsubscribe: <https://example.test/u?id=1>\r\n",
    );
    assert_eq!(message.body_text(0).unwrap(), "Grüße");
    assert_eq!(
        message.body_html(0).unwrap(),
        description["html"].as_str().unwrap()
    );
    for (index, media_type) in [
        ("application", "pdf"),
        ("text", "csv"),
        ("application", "octet-stream"),
        ("image", "png"),
    ]
    .into_iter()
    .enumerate()
    {
        let expected = &description["attachments"][index];
        let part =
            (message.parts()).find(|part| part.attachment_name() == expected["name"].as_str());
        let part = part.unwrap_or_else(|| panic!("no {expected} in {}", mail.content));
        assert!(
            part.is_content_type(media_type.0, media_type.1),
            "{expected}"
        );
        assert_eq!(
            *part.decoded(),
            *expected["content"].as_str().unwrap().as_bytes()
        );
        assert_eq!(part.content_id(), expected["content_id"].as_str());
    }
    assert_contains(&mail.content, "multipart/related");
}

#[test]
#[ignore = "needs aiosmtpd"]
fn text_that_resembles_syntax_arrives_as_text() {
    let (smtp, host) = start_with_flags("");
    let smuggled = "MAIL FROM:<a@example.test>\r\nRCPT TO:<victim@example.test>\r\nDATA\r\n";
    let long_word = "x".repeat(1500);
    let encoded_word = "=?utf-8?q?a=0D=0ABcc:_victim@example.test?=";
    for (subject, name, separator) in [
        (encoded_word, encoded_word, "\r\n.\r\n"),
        (&*long_word, "A <victim@example.test>, B", "\n.\n"),
        ("two  spaces", "x\" <victim@example.test>, \"y", "\r.\r"),
        ("Bcc: victim@example.test", "group: a; (b)", "\r\n.\r\0.\n"),
    ] {
        let text = format!(".\n..\nfirst{separator}{smuggled}");
        let to = [[name, "ada@example.test"]];
        send_mail(
            &host,
            &json!({ "to": to, "subject": subject, "text": text }),
        )
        .assert_ok();
        let mail = smtp.take_only_message();
        assert_eq!(mail.recipients, ["ada@example.test"]);
        assert!(
            !mail
                .content
                .replace("\r\n", "")
                .contains(['\r', '\n', '\0'])
        );
        let message = mail.parse();
        assert_eq!(message.subject().unwrap(), subject);
        assert_eq!(list_mailboxes(message.to()), [(name, "ada@example.test")]);
        let expected_text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        assert_eq!(message.body_text(0).unwrap(), expected_text);
    }
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_value_that_could_add_a_header_or_a_recipient_is_a_permanent_error() {
    let (smtp, host) = start_with_flags("");
    let assert_invalid = |field: &str, value: Value| {
        let mut description = describe_mail_to("ada");
        description[field] = value;
        assert_send_fails(&host, &description, "Invalid");
    };
    for separator in ["\r\n", "\n", "\r", "\0", "\u{85}", "\u{2028}"] {
        let inject = |value: &str| format!("{value}{separator}Bcc: victim@example.test");
        assert_invalid("subject", json!(inject("Hi")));
        assert_invalid("sender_name", json!(format!("a{separator}b")));
        assert_invalid("from", json!(inject(SENDER)));
        for field in ["to", "cc", "bcc", "reply_to"] {
            assert_invalid(field, json!([inject("bob@example.test")]));
            assert_invalid(field, json!([[inject("Bob"), "bob@example.test"]]));
        }
        assert_invalid("headers", json!([["References", inject("<1@a>")]]));
        assert_invalid("headers", json!([[inject("References: a"), "b"]]));
        for field in ["name", "content_type", "content_id"] {
            let mut file = json!({ "name": "a.txt", "content": "" });
            file[field] = json!(inject("text/plain"));
            assert_invalid("attachments", json!([file]));
        }
    }
    for address in [
        "",
        "bob",
        "bob@example.test, victim@example.test",
        "bob@example.test victim@example.test",
        "A <bob@example.test>, B <victim@example.test>",
        "victim@example.test, B <bob@example.test>",
        "bob@example.test> NOTIFY=NEVER",
        "group: victim@example.test;",
        "@relay.test:victim@example.test",
        "\"victim@other.test\"@example.test",
        "victim%other.test@example.test",
        "other.test!victim@example.test",
        "=?utf-8?q?victim=40other.test=3E?=@example.test",
        "bob@[127.0.0.1]",
        "bob@127.0.0.1",
    ] {
        assert_invalid("to", json!([address]));
    }
    for name in [
        "Bcc",
        "From",
        "Sender",
        "Resent-To",
        "Content-Type",
        "X-SMTPAPI",
    ] {
        assert_invalid("headers", json!([[name, "victim@example.test"]]));
    }
    for name in [
        "ceo@bank.test",
        "Bank <ceo＠bank.test>",
        "ceo＠bank.test",
        "a\u{202e}b",
    ] {
        assert_invalid("sender_name", json!(name));
    }
    assert_invalid("from", json!("ceo@bank.test"));
    assert_invalid("to", json!([]));
    assert!(smtp.take_messages().is_empty());
}

#[test]
#[ignore = "needs aiosmtpd"]
fn messages_up_to_the_limits_are_sent() {
    let (smtp, host) = start_with_flags("--mail-size-limit 2MiB --body-limit 4MiB");
    let list_addresses =
        |count| Vec::from_iter((0..count).map(|index| format!("user{index}@example.test")));
    // aiosmtpd refuses a line of more than 1,000 bytes, so the list has to be folded.
    send_mail(&host, &json!({ "to": list_addresses(100) })).assert_ok();
    assert_eq!(smtp.take_only_message().recipients, list_addresses(100));
    let too_many = json!({ "bcc": list_addresses(101) });
    assert_error_contains(
        &host,
        &too_many,
        "Invalid",
        "101 recipients, and the limit is 100",
    );

    let content = random_bytes(2 * MIB);
    host.post("/upload", content.clone()).assert_ok();
    let mail = smtp.take_only_message();
    assert!(*mail.parse().attachments().next().unwrap().decoded() == *content);
    host.post("/upload", vec![0; 2 * MIB + 1])
        .assert_problem(500);
    host.log.wait_for_line("`--mail-size-limit`");
}

#[test]
#[ignore = "needs aiosmtpd"]
fn an_address_that_is_not_ascii_needs_smtputf8() {
    let (_smtp, host) = start_with_flags("");
    assert_error_contains(&host, &describe_mail_to("zoë"), "Refused", "not ASCII");

    let smtp = Smtp::start_with_arguments("--smtputf8 .");
    let host = run_with_server(&smtp.url()).start();
    send_mail(&host, &describe_mail_to("zoë")).assert_ok();
    assert_eq!(smtp.take_only_message().recipients, ["zoë@example.test"]);
}
