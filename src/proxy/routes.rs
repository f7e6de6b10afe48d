//! What the proxy's HTTP port serves, and to whom.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use hyper::StatusCode;
use rmq_gateway::meters::Probe;
use rmq_gateway::proxy::Objection;
use rmq_guard::access::{Action, Credentials};
use rmq_guard::tls::Tls;

use crate::monitor::http::{Access, Call, Reply, Route, Site};
use crate::monitor::metrics::Scraper;
use crate::monitor::{certificates, health};

pub struct Routes {
    pub probe: Probe,
    pub scraper: Scraper,
    pub authenticates: bool,
    /// Of every port.
    pub tls: [Tls; 2],
    /// The access log's.
    pub lost_count: Option<Arc<AtomicU64>>,
}

impl Routes {
    async fn metrics(&self) -> Reply {
        self.scraper.proxy_page(&self.probe, self.lost_count.as_deref(), certificates(&self.tls)).await
    }

    async fn live(&self) -> Reply {
        health::reply(health::in_time(self.probe.gauges()).await.map(drop))
    }

    async fn ready(&self) -> Reply {
        health::reply(health::of_proxy(&self.probe).await)
    }
}

impl Site for Routes {
    const ROUTES: &[Route<Self>] = &[
        Route {
            path: "/metrics",
            access: Access::OnCluster(Action::Get),
            page: |it, _| Box::pin(it.metrics()),
        },
        Route { path: "/healthz", access: Access::Open, page: |it, _| Box::pin(it.live()) },
        Route { path: "/readyz", access: Access::Open, page: |it, _| Box::pin(it.ready()) },
    ];

    fn authenticates(&self) -> bool {
        self.authenticates
    }

    async fn check(&self, call: &Call<'_>, action: Action) -> Result<(), (StatusCode, String)> {
        let (name, password) = call.login();
        let vouched = self.probe.vouch(call.gate, Credentials::new(&name, &password), action).await;
        vouched.map_err(|objection| match objection {
            Objection::Identity(text) => (StatusCode::UNAUTHORIZED, text),
            Objection::Permission(text) => (StatusCode::FORBIDDEN, text),
            Objection::CannotCheck(text) => (StatusCode::SERVICE_UNAVAILABLE, text),
        })
    }
}
