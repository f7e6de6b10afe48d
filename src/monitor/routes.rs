//! What a broker's HTTP port serves, and to whom.

use hyper::StatusCode;
use rmq_guard::access::{Action, Authority, Denial, Resource};
use rmq_guard::audit::Subject;

use super::http::{self, Access, Call, Reply, Route, Site};
use super::{Monitor, health, metrics};

impl Site for Monitor {
    const ROUTES: &[Route<Self>] = &[
        Route {
            path: "/metrics",
            access: Access::OnCluster(Action::Get),
            page: |it, _| Box::pin(metrics::page(it)),
        },
        Route { path: "/healthz", access: Access::Open, page: |it, _| Box::pin(health::live(it)) },
        Route { path: "/readyz", access: Access::Open, page: |it, _| Box::pin(health::ready(it)) },
    ];

    fn authenticates(&self) -> bool {
        self.config.access.authenticates
    }

    async fn check(&self, call: &Call<'_>, action: Action) -> Result<(), (StatusCode, String)> {
        let (authority, (name, password)) = (self.authority(), call.login());
        let checked =
            authority.identify_password(call.gate, &name, &password).and_then(|caller| {
                match self.config.access.authorizes {
                    true => authority.allow(&caller, action.on(Resource::Cluster)),
                    false => Ok(()),
                }
            });
        checked
            .inspect_err(|denial| self.note_denial(denial))
            .map_err(|it| (http::status_of(&it), it.to_string()))
    }

    async fn otherwise(&self, call: &Call<'_>) -> Reply {
        crate::console::answer(self, call).await
    }
}

impl Monitor {
    /// For the users and rules as they are now.
    pub fn authority(&self) -> Authority {
        let subjects = self.broker.borrow().upgrade().map(|broker| broker.catalog().subjects().clone());
        Authority::new(&self.config.access, subjects.unwrap_or_default())
    }

    pub fn note_denial(&self, denial: &Denial) {
        self.sums.borrow_mut().refuse(Subject::denial(denial), 1, 0);
    }
}
