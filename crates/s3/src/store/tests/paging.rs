//! What the later pages of a listing cost, and what they show.

use super::fixture::*;

fn page(lab: &Lab, after: &str, listing_id: Option<&str>) -> Vec<String> {
    let query = Query { after, limit: 2, listing_id, ..Query::default() };
    lab.bucket().unwrap().list(query).unwrap().items.into_iter().map(|(key, _)| key).collect()
}

fn with_files(count: usize) -> Lab {
    let lab = Lab::new();
    (0..count).for_each(|number| write_directly(&lab, &format!("{number:03}")));
    lab
}

fn write_directly(lab: &Lab, name: &str) {
    std::fs::write(lab.root.path().join("lab").join(name), "").unwrap();
}

#[test]
fn a_directory_that_keeps_changing_is_not_read_for_each_page() {
    for listing_id in [Some("token"), None] {
        let (lab, mut seen) = (with_files(200), Vec::new());
        let ((), passes) = count(Call::Open, ".", || {
            for round in 0..100 {
                seen.extend(page(&lab, seen.last().map_or("", String::as_str), listing_id));
                write_directly(&lab, &format!("-{round}"));
            }
        });
        assert_eq!(seen, Vec::from_iter((0..200).map(|number| format!("{number:03}"))));
        // Windows of 3, 12, 48 and 192 names.
        assert_eq!(passes, 4);
    }
}

#[test]
fn later_pages_show_this_gateways_changes_and_a_new_listing_shows_all() {
    let lab = with_files(9);
    assert_eq!(page(&lab, "", Some("first")), ["000", "001"]);
    lab.put(name("001a/new"), b"").unwrap();
    lab.bucket().unwrap().delete_object(name("002"), &Conditions::default()).unwrap();
    assert_eq!(page(&lab, "001", Some("first")), ["001a/new", "003"]);
    write_directly(&lab, "000a");
    assert_eq!(page(&lab, "", Some("second")), ["000", "000a"]);
}

#[test]
fn a_marker_is_not_trusted_while_another_gateway_may_have_given_it() {
    let one = with_files(9);
    let two = one.peer();
    assert_eq!(page(&one, "", None), ["000", "001"]);
    two.put(name("001a"), b"").unwrap();
    assert_eq!(page(&two, "", None), ["000", "001"]);
    assert_eq!(page(&one, "001", None), ["001a", "002"]);
}

#[test]
fn paging_through_uploads_reads_each_log_once_and_their_directory_once() {
    let lab = Lab::new();
    let bucket = lab.bucket().unwrap();
    let begin =
        |key: String| (bucket.create_upload(name(&key), NewUpload::default()).unwrap(), key);
    let begun = (0..40).map(|number| begin(format!("{:02}", number % 13)));
    let mut expected: Vec<_> = begun.map(|(id, key)| (key, id)).collect();
    expected.sort();
    let list = || {
        let mut seen: Vec<(String, String)> = Vec::new();
        loop {
            let (after, id) = seen.last().cloned().unwrap_or_default();
            let query = Query { after: &after, limit: 3, ..Query::default() };
            let page = bucket.list_uploads(query, &id).unwrap();
            seen.extend(page.items.into_iter().map(|(key, upload)| (key, upload.id)));
            if !page.is_truncated {
                return seen;
            }
        }
    };
    assert_eq!(count(Call::Open, "log", list), (expected.clone(), 40));
    let (key, id) = expected.remove(7);
    bucket.upload(name(&key), &id).unwrap().abort().unwrap();
    // One call gives the names, and one finds that there are no more.
    assert_eq!(count(Call::List, "", list), (expected, 2));
}
