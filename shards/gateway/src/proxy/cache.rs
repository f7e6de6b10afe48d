//! What a core remembers of the servers' answers. Those who miss together share one look-up, a name in steady use never
//! waits for one, and while none succeeds the last answer stands.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::Shared;

use super::line::Trouble;

/// After this an answer is asked for again, and after twice this the new one is waited for.
const FRESH: Duration = Duration::from_secs(10);
/// Less than a client waits, so that a server that hangs costs no call whose answer is known.
const REFRESH_WAIT_MAX: Duration = Duration::from_millis(500);
const ENTRIES_MAX: usize = 20_000;

type Found<V> = Result<Rc<V>, Trouble>;

pub(crate) struct Cache<V>(Rc<RefCell<HashMap<Box<str>, Entry<V>>>>);

struct Entry<V> {
    known: Option<Rc<V>>,
    asked_at: Instant,
    is_doubted: bool,
    lookup: Option<Shared<oneshot::Receiver<Found<V>>>>,
}

impl<V: 'static> Cache<V> {
    pub fn new() -> Self {
        Self(Rc::default())
    }

    /// `look_up` is given the last answer. That there is no such thing is never remembered.
    pub async fn get<F>(&self, key: &str, look_up: impl FnOnce(Option<Rc<V>>) -> F) -> Found<V>
    where
        F: Future<Output = Result<V, Trouble>> + 'static,
    {
        let known = self
            .0
            .borrow()
            .get(key)
            .and_then(|entry| Some((entry.known.clone()?, entry.asked_at.elapsed(), entry.is_doubted)));
        match known {
            Some((known, age, false)) if age < FRESH => Ok(known),
            Some((known, age, _)) if age < 2 * FRESH => {
                drop(self.refresh(key, look_up));
                Ok(known)
            }
            Some((known, ..)) => {
                let impatient = async {
                    rmq_runtime::sleep(REFRESH_WAIT_MAX).await;
                    Ok(known)
                };
                Box::pin(futures_lite::future::or(self.refresh(key, look_up), impatient)).await
            }
            None => self.refresh(key, look_up).await,
        }
    }

    /// Starts a look-up at once, unless one is under way.
    pub fn refresh<F, L>(&self, key: &str, look_up: L) -> impl Future<Output = Found<V>> + use<V, F, L>
    where
        F: Future<Output = Result<V, Trouble>> + 'static,
        L: FnOnce(Option<Rc<V>>) -> F,
    {
        let mut entries = self.0.borrow_mut();
        if entries.len() >= ENTRIES_MAX && !entries.contains_key(key) {
            entries.retain(|_, entry| entry.lookup.is_some() || fastrand::bool());
        }
        let new = || Entry { known: None, asked_at: Instant::now(), is_doubted: false, lookup: None };
        let entry = entries.entry(key.into()).or_insert_with(new);
        let lookup = entry.lookup.get_or_insert_with(|| {
            let (answer, answered) = oneshot::channel();
            let (cache, key, found) =
                (Self(self.0.clone()), Box::<str>::from(key), look_up(entry.known.clone()));
            rmq_runtime::spawn(async move {
                // A new task is run at once, and the entries are still borrowed.
                futures_lite::future::yield_now().await;
                let _ = answer.send(cache.settle(&key, found.await));
            });
            answered.shared()
        });
        lookup.clone().map(|found| found.expect("a look-up runs to its end"))
    }

    fn settle(&self, key: &str, found: Result<V, Trouble>) -> Found<V> {
        let mut entries = self.0.borrow_mut();
        let (key, entry) = entries.remove_entry(key).expect("an entry stays during its look-up");
        let known = match found {
            Ok(value) => Rc::new(value),
            Err(trouble) => entry.known.filter(|_| !trouble.is_absence()).ok_or(trouble)?,
        };
        let entry =
            Entry { known: Some(known.clone()), asked_at: Instant::now(), is_doubted: false, lookup: None };
        entries.insert(key, entry);
        Ok(known)
    }

    /// Has the next use ask again.
    pub fn doubt(&self, key: &str) {
        if let Some(entry) = self.0.borrow_mut().get_mut(key) {
            entry.is_doubted = true;
        }
    }
}

#[test]
fn one_lookup_serves_all_and_its_answer_outlasts_an_outage_but_not_a_deletion() {
    use std::cell::Cell;
    use std::future::ready;

    rmq_runtime::run(async {
        let (cache, lookups) = (Cache::new(), Cell::new(0));
        let count = |_| ready(Ok(lookups.replace(lookups.get() + 1)));
        let (first, second) = futures_lite::future::zip(cache.get("a", count), cache.get("a", count)).await;
        let third = cache.get("a", count).await;
        assert_eq!([first, second, third].map(|found| *found.unwrap()), [0; 3]);

        let outage = |_| ready(Err(Trouble::NotSent(String::new())));
        assert_eq!(*cache.refresh("a", outage).await.unwrap(), 0);
        assert!(cache.get("b", outage).await.is_err());

        let code = rmq_wire::code::response::TOPIC_NOT_EXIST;
        assert!(
            cache
                .refresh("a", |_| ready(Err(Trouble::Refused { code, remark: String::new() })))
                .await
                .is_err()
        );
        assert_eq!(*cache.get("a", count).await.unwrap(), 1);
    });
}
