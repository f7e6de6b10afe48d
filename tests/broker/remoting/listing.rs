//! Lists topics or groups in pages, by the rules of the Java 5.5 client.

use std::collections::BTreeSet;

use rmq_wire::code::request::{GET_ALL_SUBSCRIPTIONGROUP_CONFIG, GET_ALL_TOPIC_CONFIG};

use super::{Connection, Request};

pub struct Listing {
    request: Request,
    /// The names of the first entry's number, of the total, and of the table.
    fields: [&'static str; 3],
    version: Option<String>,
    pub names: BTreeSet<String>,
    pub restarts: usize,
}

impl Listing {
    pub fn of_topics(page_size: u32) -> Self {
        let request = Request::new(GET_ALL_TOPIC_CONFIG).with("maxTopicNum", page_size);
        Self::new(request, ["topicSeq", "totalTopicNum", "topicConfigTable"])
    }

    pub fn of_groups(page_size: u32) -> Self {
        let request = Request::new(GET_ALL_SUBSCRIPTIONGROUP_CONFIG).with("maxGroupNum", page_size);
        Self::new(request, ["groupSeq", "totalGroupNum", "subscriptionGroupTable"])
    }

    fn new(request: Request, fields: [&'static str; 3]) -> Self {
        Self { request, fields, version: None, names: BTreeSet::new(), restarts: 0 }
    }

    /// Says whether the client would ask for another page.
    pub fn read_page(&mut self, connection: &mut Connection) -> bool {
        let [start, total, table] = self.fields;
        let request = self.request.clone().with(start, self.names.len());
        let reply = connection.ok(&request.with("dataVersion", self.version.as_deref().unwrap_or("")));
        let page = reply.json();
        let version = page["dataVersion"].to_string();
        if self.version.replace(version.clone()).is_some_and(|earlier| earlier != version) {
            self.names.clear();
            self.restarts += 1;
            return true;
        }
        for name in page[table].as_object().unwrap().keys() {
            assert!(self.names.insert(name.clone()), "{name} is listed twice");
        }
        // The client does stop one short.
        self.names.len() as u64 + 1 < reply.number(total)
    }

    pub fn read_all(mut self, connection: &mut Connection) -> BTreeSet<String> {
        while self.read_page(connection) {}
        self.names
    }
}
