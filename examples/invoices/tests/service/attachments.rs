//! Tests uploads, downloads and signed links.

use sillo_test::{Multipart, Result, Value};

use crate::{Account, configure_service};

#[test]
fn an_upload_is_stored_and_downloaded_by_its_owner_or_through_a_link() -> Result {
    let client = configure_service().start()?;
    let ada = Account::new(&client, "ada");
    let invoice = ada.create_invoice();
    let content = Vec::from_iter((0..=255).cycle().take(1 << 20));
    (ada.upload_attachment(&invoice, content.clone())).assert_status(200);
    let files = client.bucket("files");
    assert_eq!(files.keys(), ["invoices/1"]);
    let object = files.get("invoices/1").unwrap();
    assert_eq!(object.content_type, "application/pdf");
    assert!(object.bytes == content);

    let download = ada.request("GET", &format!("{invoice}/attachment")).send();
    assert!(download.bytes() == content);
    let disposition = download.header("content-disposition").unwrap();
    assert!(disposition.contains("scan.pdf"), "{disposition}");

    let request = ada.request("POST", &format!("{invoice}/attachment/links"));
    let link: Value = request.send().assert_status(201).json();
    let url = link["url"].as_str().unwrap();
    assert!(client.get(url).send().assert_status(200).bytes() == content);
    let altered_url = url.replace("invoices/1", "invoices/2");
    client.get(&altered_url).send().assert_status(403);
    Ok(())
}

#[test]
fn a_form_uploads_its_file_under_any_printable_name() -> Result {
    let client = configure_service().start()?;
    let ada = Account::new(&client, "ada");
    let target = ada.create_invoice() + "/attachment";
    let upload = |form| ada.request("POST", &target).multipart(form).send();
    let form = Multipart::new().field("comment", "final");
    upload(form.clone()).assert_status(422);
    upload(form.clone().file("file", "a\nb", "text/plain", "")).assert_status(422);

    let content = "\r\n--sillo-test-boundary-0--\r\n";
    for name in ["Büro \"1\"; a=b.txt", r"..\\100%22\", "../../other"] {
        let response = upload(form.clone().file("file", name, "text/plain", content));
        let invoice: Value = response.assert_status(200).json();
        assert_eq!(invoice["attachment_name"], name);
        assert_eq!(ada.request("GET", &target).send().text(), content);
    }
    assert_eq!(client.bucket("files").keys(), ["invoices/1"]);
    Ok(())
}

#[test]
fn a_file_over_the_limit_is_rejected_and_nothing_is_stored() -> Result {
    let client = configure_service().start()?;
    let ada = Account::new(&client, "ada");
    let invoice = ada.create_invoice();
    (ada.upload_attachment(&invoice, vec![0; (10 << 20) + 1])).assert_status(413);
    assert!(client.bucket("files").keys().is_empty());
    Ok(())
}

#[test]
fn a_download_serves_what_the_bucket_holds() -> Result {
    let client = configure_service().start()?;
    let ada = Account::new(&client, "ada");
    let target = ada.create_invoice() + "/attachment";
    let files = client.bucket("files");
    files.put("invoices/1", "text/plain", "0123456789");
    ada.request("GET", &target).send().assert_status(404);

    let sql = "update invoices set attachment_name = $1";
    client.database("main").execute(sql, ("digits.txt",));
    let request = ada.request("GET", &target).header("range", "bytes=2-4");
    assert_eq!(request.send().assert_status(206).text(), "234");

    files.delete("invoices/1");
    assert_eq!(files.get("invoices/1"), None);
    ada.request("GET", &target).send().assert_status(404);
    Ok(())
}
