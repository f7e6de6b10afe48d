//! What the proxy's HTTP port must ask of the servers, through a core.

use std::rc::Rc;

use futures_channel::oneshot;
use rmq_guard::access::{Action, Credentials, Gate, Resource};

use super::directory::Directory;
use super::voucher::{Objection, Proof, Voucher};
use crate::meters::{Probe, Question};

const STOPPING: &str = "the proxy is stopping";
/// A broker does not look at the date that a gRPC call has signed.
const SIGNED_TEXT: &str = "metrics";

/// One core's ways to the servers.
#[derive(Clone)]
pub(crate) struct Servers {
    pub directory: Rc<Directory>,
    pub voucher: Option<Rc<Voucher>>,
}

impl Probe {
    /// How many masters a proxy knows, or why it knows none.
    pub async fn brokers(&self) -> Result<usize, String> {
        let count = async |servers: Servers| {
            servers.directory.masters().await.map(|it| it.len()).map_err(|it| it.to_string())
        };
        self.on_proxy(count).await.unwrap_or_else(|| Err(STOPPING.into()))
    }

    /// Asks a proxy's brokers whether the user may do this to the cluster. The password itself is not sent.
    pub async fn vouch(&self, gate: &Gate, user: Credentials, action: Action) -> Result<(), Objection> {
        let (address, certified, authorization) =
            (gate.address(), gate.certified(), user.sign_grpc(SIGNED_TEXT));
        let ask = async move |servers: Servers| {
            let (voucher, gate) =
                (servers.voucher.expect("a proxy that checks its callers"), Gate::new(address));
            gate.certify(certified.as_deref());
            let proof =
                Proof::Grpc { method: "Metrics", authorization: &authorization, date_time: SIGNED_TEXT };
            voucher.vouch(&gate, proof, Some(action.on(Resource::Cluster))).await.map(drop)
        };
        self.on_proxy(ask).await.unwrap_or_else(|| Err(Objection::CannotCheck(STOPPING.into())))
    }

    async fn on_proxy<F: Future<Output: Send> + 'static>(
        &self,
        start: impl FnOnce(Servers) -> F + Send + 'static,
    ) -> Option<F::Output> {
        let question = |answer: oneshot::Sender<_>| {
            Question::OnProxy(Box::new(|servers| {
                let work = start(servers);
                rmq_runtime::spawn(async { drop(answer.send(work.await)) });
            }))
        };
        self.ask(0, question).await
    }
}
