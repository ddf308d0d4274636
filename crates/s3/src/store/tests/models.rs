//! The store against simple models, with restarts, a second gateway and failing system calls.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fixture::*;

/// Fails the nth call, and with `for_good` all later ones, as if the process had died.
fn failing<T>(nth: usize, for_good: bool, body: impl FnOnce() -> T) -> T {
    let calls = Arc::new(AtomicUsize::new(0));
    let hook = move |_: Attempt<'_>| match calls.fetch_add(1, Relaxed) {
        call if call == nth || for_good && call > nth => Fault::Fail(Errno::IO),
        _ => Fault::None,
    };
    inject(hook, body)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn an_object_is_exactly_its_listed_parts_whatever_happened_before(
        sends in prop::collection::vec(
            (1..7u32, prop_oneof![3 => Just(4096), 1 => 0..9000usize], 0..10u8), 1..14),
        left_out in prop::collection::vec(1..7u32, 0..2),
        (nth, dies) in (0..120usize, any::<bool>()),
    ) {
        let mut lab = Lab::new();
        let mut peer = lab.peer();
        lab.put(key(), b"old").unwrap();
        let (id, mut parts) = (lab.begin(None), BTreeMap::new());
        for (index, (number, len, fate)) in sends.into_iter().enumerate() {
            let data: Vec<u8> = (0..len).map(|at| (at % 199 + index + 1) as u8).collect();
            prop_assert_eq!(lab.part(&id, number, &data, (fate == 0).into()).is_ok(), fate != 0);
            match fate {
                0 => continue,
                1 => lab.restart(),
                2..5 => std::mem::swap(&mut lab, &mut peer),
                _ => {}
            }
            parts.insert(number, data);
        }
        parts.retain(|number, _| !left_out.contains(number));
        prop_assume!(!parts.is_empty());

        let first = failing(nth, dies, || lab.complete(&id, &parts));
        prop_assert!(lab.object() == joined(&parts) || first.is_err() && lab.object() == b"old");
        if dies {
            lab.restart();
        }
        if nth % 2 == 0 {
            std::mem::swap(&mut lab, &mut peer);
        }
        drop(peer);
        prop_assert_eq!(lab.complete(&id, &parts).unwrap().size, joined(&parts).len() as u64);
        prop_assert!(lab.object() == joined(&parts));
        lab.restart();
        prop_assert_eq!(lab.own_files(), 0);
    }

    #[test]
    fn pages_list_what_sorting_all_keys_would(
        names in prop::collection::vec("[a+0é]{1,2}(/[a+0]{1,2}){0,2}/?", 0..16),
        prefix in "[a+/]{0,3}",
        delimiter in "[/a+]{0,2}",
        start in "[a+0/]{0,4}",
        limit in 1..5usize,
    ) {
        let lab = Lab::new();
        // A key is refused if it needs a file and a directory of one name.
        let keys = names.iter().filter(|name| lab.put(Key::new(name).unwrap(), b"").is_ok());
        let query = Query { prefix: &prefix, delimiter: &delimiter, limit, ..Query::default() };
        let expected: BTreeSet<&str> = keys
            .filter(|key| key.starts_with(&prefix))
            .map(|key| query.group(key).unwrap_or(key))
            .filter(|entry| **entry > *start)
            .collect();
        let (mut seen, mut next) = (Vec::new(), Some(start.clone()));
        while let Some(after) = next {
            let page = lab.bucket().unwrap().list(Query { after: &after, ..query }).unwrap();
            next = page.next_after().cloned();
            let mut entries: Vec<_> = page.items.into_iter().map(|(key, _)| key).collect();
            prop_assert!(entries.is_sorted() && page.prefixes.is_sorted());
            entries.extend(page.prefixes);
            prop_assert!(entries.len() == limit || next.is_none());
            entries.sort();
            seen.extend(entries);
        }
        prop_assert_eq!(seen, Vec::from_iter(expected));
    }
}

#[test]
fn a_table_of_10000_uneven_parts_outgrows_an_attribute_and_still_works() {
    let lab = Lab::new();
    let id = lab.begin(Some(Checksumming { algorithm: Algorithm::Crc32, composite: true }));
    let parts: BTreeMap<_, _> =
        (1..=10_000).map(|n| (n, vec![n as u8; 1 + n as usize % 3])).collect();
    parts.iter().for_each(|(&number, data)| lab.part(&id, number, data, 0).unwrap());
    assert!(lab.part(&id, 10_001, b"", 0).unwrap_err().is(Code::InvalidArgument));
    assert!(lab.complete(&id, &parts).unwrap().etag.ends_with("-10000"));
    assert!(lab.object() == joined(&parts));
    let bucket = lab.bucket().unwrap();
    let table = bucket.open(key()).unwrap().details.parts.unwrap();
    assert_eq!((table.each_size().count(), table.checksums.len()), (10_000, 10_000));
    bucket.delete_object(key(), &Conditions::default()).unwrap();
    assert_eq!(lab.own_files(), 0);
}
