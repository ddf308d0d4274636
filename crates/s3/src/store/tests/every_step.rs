//! Fails each system call of each write in turn, and stops the store dead at each.

use std::ffi::CString;

use offcopy_core::unstable::sys::faults::{MISHAPS, Mishap};

use super::fixture::*;
use crate::store::digest::multipart_etag;

/// The calls that took effect, each with the name that it acted on.
#[derive(Clone, Default)]
struct Trace(Arc<Mutex<Vec<(Call, CString)>>>);

impl Trace {
    /// Runs `body` with a mishap at one step. Also returns the call that met it, if one did.
    fn run<T>(&self, at: Option<(usize, Mishap)>, body: impl FnOnce() -> T) -> (T, Option<Call>) {
        let (steps, met) = (AtomicUsize::new(0), Arc::new(Mutex::new(None)));
        let (trace, note) = (self.clone(), Arc::clone(&met));
        let hook = move |Attempt { call, name, .. }: Attempt<'_>| {
            let moves_data = matches!(call, Call::Read | Call::Write | Call::Offload);
            let fault = match at {
                // So that the steps are the same on every filesystem.
                _ if call == Call::Clone => return Fault::Fail(Errno::OPNOTSUPP),
                Some((_, Mishap::Once(Fault::Short(_)))) if !moves_data => Fault::None,
                Some((step, mishap)) => match (steps.fetch_add(1, Relaxed), mishap) {
                    (now, Mishap::Death) if now >= step => Fault::Fail(Errno::IO),
                    (now, Mishap::Once(fault)) if now == step => fault,
                    _ => Fault::None,
                },
                None => Fault::None,
            };
            if fault != Fault::None {
                lock(&note).get_or_insert(call);
            }
            if !matches!(fault, Fault::Fail(_)) {
                lock(&trace.0).push((call, name.into()));
            }
            fault
        };
        (inject(hook, body), *lock(&met))
    }

    /// Whether a flush came between any data and the rename that shows it, and after the last
    /// change that a client relies on. The seam does not tell what was flushed; the lab's power
    /// cuts do.
    fn is_flushed(&self) -> bool {
        let mut is_dirty = false;
        for (call, name) in lock(&self.0).iter() {
            match call {
                Call::Rename if is_dirty => return false,
                Call::Write | Call::Offload | Call::SetXattr | Call::Rename => is_dirty = true,
                Call::Unlink if name.as_c_str() == c"key" => is_dirty = true,
                Call::Sync => is_dirty = false,
                _ => {}
            }
        }
        !is_dirty
    }
}

/// What clients can see: the objects, and the parts of the scene's upload while it lasts.
#[derive(Clone, Debug, Default, PartialEq)]
struct View {
    objects: BTreeMap<String, (Vec<u8>, String, Labels)>,
    parts: Option<BTreeMap<u32, String>>,
}

/// A store that is ready for one write.
struct Scene {
    lab: Lab,
    upload: String,
}

impl Scene {
    fn view(&self) -> View {
        let bucket = self.lab.bucket().unwrap();
        let page = bucket.list(Query { limit: 10, ..Query::default() }).unwrap();
        let objects = page.items.into_iter().map(|(key, listed)| {
            let Object { file, summary, details, .. } = bucket.open(name(&key)).unwrap();
            assert_eq!(listed.etag, summary.etag);
            (key, (file.read_all().unwrap(), summary.etag, details.labels))
        });
        let parts = match bucket.upload(key(), &self.upload) {
            Err(error) if error.is(Code::NoSuchUpload) => None,
            upload => Some(upload.unwrap().parts(0, 10).unwrap().0),
        };
        let parts = parts.map(|all| all.into_iter().map(|part| (part.number, part.etag)).collect());
        View { objects: objects.collect(), parts }
    }

    /// Completes the upload as it stands, since only that shows the bytes of its parts.
    fn check_parts(&self, etags: &BTreeMap<u32, String>) {
        let sent = |etag: &String| (0..5).map(data).find(|data| md5(data) == *etag).unwrap();
        let parts = etags.iter().map(|(&number, etag)| (number, sent(etag))).collect();
        self.lab.complete(&self.upload, &parts).unwrap();
        assert!(self.lab.object() == joined(&parts));
    }
}

/// Bytes that differ for each seed, at every offset.
fn data(seed: u32) -> Vec<u8> {
    (0..300).map(|at| (at % 199 + seed + 1) as u8).collect()
}

fn parts(numbers: &[u32]) -> BTreeMap<u32, Vec<u8>> {
    numbers.iter().map(|&number| (number, data(number))).collect()
}

/// What a write does once it has succeeded.
enum Effect {
    Object(&'static str, Vec<u8>, Labels),
    Removal,
    Part(u32, Vec<u8>),
    Joined(&'static [u32]),
}

impl Effect {
    fn on(&self, mut view: View) -> View {
        match self {
            Self::Object(key, data, labels) => {
                view.objects.insert((*key).into(), (data.clone(), md5(data), labels.clone()));
            }
            Self::Removal => view.objects.clear(),
            Self::Part(number, data) => {
                view.parts.as_mut().unwrap().insert(*number, md5(data));
            }
            Self::Joined(numbers) => {
                let etags: Vec<_> = parts(numbers).values().map(|data| md5(data)).collect();
                let etag = multipart_etag(etags.iter().map(String::as_str));
                let object = (joined(&parts(numbers)), etag, Labels::default());
                view.objects.insert(key().as_str().into(), object);
                view.parts = None;
            }
        }
        view
    }
}

/// Runs `write` with every mishap at every step, on a store with an old object at [`key`] and an
/// upload that has been sent these parts in turn.
fn every_step(sent: &[u32], effect: Effect, write: impl Fn(&Lab, &str) -> Result<()>) {
    let scene = || {
        let mut lab = Lab::new();
        lab.put(key(), b"old").unwrap();
        let upload = if sent.is_empty() { String::new() } else { lab.begin(None) };
        sent.iter().for_each(|&number| lab.part(&upload, number, &data(number), 0).unwrap());
        // So that reading the log is among the steps.
        lab.restart();
        lab.be_durable();
        Scene { lab, upload }
    };
    let before = scene().view();
    let after = effect.on(before.clone());
    // Says whether the write got as far as this step.
    let case = |step, mishap, restarts| {
        let (mut scene, trace) = (scene(), Trace::default());
        let (first, met) = trace.run(Some((step, mishap)), || write(&scene.lab, &scene.upload));
        let case = format!("{mishap:?} at step {step}, {met:?}; restart: {restarts}; {first:?}");
        let is_harmless = match mishap {
            Mishap::Once(Fault::Fail(Errno::INTR)) => met != Some(Call::Close),
            _ => met.is_none() || matches!(mishap, Mishap::Once(Fault::Short(_))),
        };
        match &first {
            Ok(()) => {
                assert!(trace.is_flushed() && (is_harmless || met != Some(Call::Sync)), "{case}")
            }
            // A client does not try again after a refusal.
            Err(error) => assert!(!is_harmless && error.errno().is_some(), "{case}"),
        }
        if restarts {
            scene.lab.restart();
        }
        let seen = scene.view();
        // An upload may outlast its object's arrival, until Complete is sent again.
        let is_done = seen == after
            || !restarts && seen.objects == after.objects && seen.parts == before.parts;
        assert!(seen == after || first.is_err() && (is_done || seen == before), "{case}: {seen:?}");
        if first.is_err() {
            // What the first attempt wrote and did not show need not be flushed.
            lock(&trace.0).retain(|(call, _)| seen != before && *call != Call::SetXattr);
            let (second, _) = trace.run(None, || write(&scene.lab, &scene.upload));
            assert!(second.is_ok() && trace.is_flushed(), "{case}, and then {second:?}");
            assert_eq!(scene.view(), after, "{case}");
        }
        after.parts.iter().for_each(|etags| scene.check_parts(etags));
        scene.lab.restart();
        let own = scene.lab.root.path().join("lab").join(PRIVATE).read_dir().unwrap();
        let mut own = own.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        assert_eq!(own.find(|name| !name.starts_with("details-")), None, "{case}");
        met.is_some()
    };
    let mut cases = 0;
    for mishap in MISHAPS {
        // A gateway that lives on must not be misled by what it remembers.
        let lives_on = matches!(mishap, Mishap::Once(Fault::Fail(Errno::IO | Errno::NOSPC)));
        let is_reached =
            |&step: &usize| case(step, mishap, true) && (!lives_on || case(step, mishap, false));
        cases += (0..).take_while(is_reached).count();
    }
    assert!(cases > 5 * MISHAPS.len());
    println!("{cases} cases");
}

fn put(key: &'static str, labels: Labels) {
    every_step(&[], Effect::Object(key, data(0), labels.clone()), |lab, _| {
        lab.put_labelled(name(key), &data(0), labels.clone()).map(drop)
    });
}

/// Only if the old object is still there, which a second attempt must not trip over.
fn complete(sent: &[u32], kept: &'static [u32]) {
    let conditions = Conditions { if_match: Some(md5(b"old")), ..Conditions::default() };
    let asked = Completion { conditions, ..listed(&parts(kept)) };
    every_step(sent, Effect::Joined(kept), |lab, id| {
        lab.bucket()?.complete_upload(key(), id, &asked).map(drop)
    });
}

#[test]
fn put_of_a_new_key() {
    put("new", Labels::default());
}

#[test]
fn put_over_an_object() {
    put("directory/key", Labels::default());
}

#[test]
fn put_into_new_directories_with_long_metadata() {
    put("a/b/c", long_labels());
}

#[test]
fn copy() {
    every_step(&[], Effect::Object("copy", b"old".into(), Labels::default()), |lab, _| {
        let (bucket, plain) = (lab.bucket()?, (Labels::default(), None));
        bucket.copy_object(&bucket.open(key())?, name("copy"), plain, &Default::default()).map(drop)
    });
}

#[test]
fn tagging() {
    let labels = Labels { tags: long_labels().metadata, ..Labels::default() };
    every_step(&[], Effect::Object("directory/key", b"old".into(), labels.clone()), |lab, _| {
        lab.bucket()?.set_tags(key(), labels.tags.clone())
    });
}

#[test]
fn delete() {
    every_step(&[], Effect::Removal, |lab, _| {
        lab.bucket()?.delete_object(key(), &Conditions::default())
    });
}

#[test]
fn a_part_sent_for_the_first_time() {
    every_step(&[1], Effect::Part(2, data(2)), |lab, id| lab.part(id, 2, &data(2), 0));
}

#[test]
fn a_part_sent_again() {
    every_step(&[1, 2], Effect::Part(1, data(0)), |lab, id| lab.part(id, 1, &data(0), 0));
}

#[test]
fn complete_in_place() {
    complete(&[1, 2], &[1, 2]);
}

#[test]
fn complete_that_relocates_parts() {
    // Part 1 comes back from its spill file, and part 4 makes way.
    complete(&[1, 2, 3, 4, 1], &[1, 2, 3]);
}

#[test]
fn complete_that_builds_the_object_afresh() {
    complete(&[1, 2, 3], &[2, 3]);
}

#[test]
fn complete_sent_again_after_it_succeeded() {
    let asked = listed(&parts(&[1]));
    let lab = Lab::new();
    let id = lab.begin(None);
    lab.part(&id, 1, &data(1), 0).unwrap();
    let complete = || lab.bucket()?.complete_upload(key(), &id, &asked);
    let etag = complete().unwrap().etag;
    for step in 0.. {
        let (again, met) = Trace::default().run(Some((step, MISHAPS[0])), complete);
        match again {
            Ok(summary) => assert_eq!(summary.etag, etag),
            Err(error) => assert!(met.is_some() && error.errno().is_some(), "{met:?}: {error}"),
        }
        if met.is_none() {
            break;
        }
    }
}
