use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

use futures_lite::future::block_on;
use futures_lite::io::AssertAsync;
use futures_lite::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::access::Credentials;
use crate::{NODE_MAGIC, Perimeter};

type Stream = Secured<AssertAsync<UnixStream>>;

fn later() -> SystemTime {
    SystemTime::now() + 2 * EXPIRY_WARNING
}

fn file(folder: &Path, name: &str, text: &str) -> File {
    std::fs::write(folder.join(name), text).unwrap();
    File { path: folder.join(name), key: "aKey" }
}

fn pair(folder: &Path, name: &str, issued: &Issued) -> Option<Pair> {
    let (chain, key) =
        (file(folder, name, &issued.certificate), file(folder, &format!("{name}.key"), &issued.key));
    Some(Pair { chain, key, password: Secret::default() })
}

fn open(settings: Settings) -> Tls {
    Tls::open(Settings { dials: true, ..settings }, Mode::Enforcing, "theMode").unwrap()
}

/// Each side runs on a thread of its own.
fn meet<T: Send>(
    [server, client]: [&Tls; 2],
    serve: impl AsyncFnOnce(&mut Stream) -> io::Result<T> + Send,
    call: impl AsyncFnOnce(&mut Stream) -> io::Result<()>,
) -> (io::Result<T>, io::Result<()>) {
    let (near, far) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        let served = scope.spawn(|| block_on(serve(&mut server.accept(AssertAsync::new(far)))));
        let called = block_on(async { call(&mut client.dial(AssertAsync::new(near)).await?).await });
        (served.join().unwrap(), called)
    })
}

/// Whom the server takes the client for.
fn identity(server: &Tls, client: &Tls) -> io::Result<Option<String>> {
    let serve =
        async |stream: &mut Stream| stream.read_exact(&mut [0]).await.map(|()| stream.certified_name());
    meet([server, client], serve, async |stream| stream.write_all(b"x").await).0
}

#[test]
fn bytes_arrive_whole_through_reads_and_writes_of_any_size() {
    let tls = open(Settings::default());
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (sent, mut other) = (Vec::from_iter((0..1 << 20).map(|_| random.u8(..))), random.fork());
        let size = |random: &mut fastrand::Rng| 1 + (random.usize(..1 << 19) >> random.usize(..19));
        let serve = async |stream: &mut Stream| {
            let mut received = Vec::new();
            loop {
                let mut buffer = vec![0; size(&mut other)];
                match stream.read(&mut buffer).await? {
                    0 => return Ok(received),
                    count => received.extend_from_slice(&buffer[..count]),
                }
            }
        };
        let call = async |stream: &mut Stream| {
            let mut rest = &sent[..];
            while !rest.is_empty() {
                rest = &rest[stream.write(&rest[..size(&mut random).min(rest.len())]).await?..];
            }
            stream.close().await
        };
        assert!(meet([&tls, &tls], serve, call).0.unwrap() == sent, "seed {seed}");
    }
}

#[test]
fn only_a_verified_certificate_is_an_identity() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, (issuer, ca)) = (folder.path(), Issuer::create(later()).unwrap());
    let holding =
        |name, issued: Issued| open(Settings { client: pair(folder, name, &issued), ..Settings::default() });
    let known = holding("known", Issuer::resume(&ca.key).unwrap().user("billing", later()).unwrap());
    let expired = holding("expired", issuer.user("billing", SystemTime::now() - WARNING_PERIOD).unwrap());
    let foreign = holding("foreign", Issuer::create(later()).unwrap().0.user("billing", later()).unwrap());
    let bare = open(Settings::default());
    let asking =
        |client_auth, client_trust| open(Settings { client_auth, client_trust, ..Settings::default() });
    let trust = Some(file(folder, "ca", &ca.certificate));

    let outcomes =
        |server: Tls| [&known, &expired, &foreign, &bare].map(|client| identity(&server, client).ok());
    let billing = Some(Some("billing".to_owned()));
    assert_eq!(outcomes(asking(ClientAuth::Require, trust.clone())), [billing.clone(), None, None, None]);
    assert_eq!(outcomes(asking(ClientAuth::Optional, trust)), [billing, None, None, Some(None)]);
    assert_eq!(outcomes(asking(ClientAuth::Require, None)), [Some(None), Some(None), Some(None), None]);
}

#[test]
fn a_users_certificate_cannot_pass_for_a_server() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, (issuer, ca)) = (folder.path(), Issuer::create(later()).unwrap());
    // As people save it.
    let saved = format!("\u{feff}{}", ca.certificate.replace('\n', " \r\n"));
    let client = open(Settings { server_trust: Some(file(folder, "ca", &saved)), ..Settings::default() });
    let serving =
        |name, issued: Issued| open(Settings { server: pair(folder, name, &issued), ..Settings::default() });
    assert!(identity(&serving("node", issuer.node(&[], later()).unwrap()), &client).is_ok());
    assert!(identity(&serving("user", issuer.user("billing", later()).unwrap()), &client).is_err());
    assert!(identity(&open(Settings::default()), &client).is_err());
}

#[test]
fn protocols_and_ciphers_are_narrowed_by_javas_names() {
    let only = |protocol: &str, cipher: &str| Settings {
        protocols: vec![protocol.into()],
        ciphers: vec![cipher.into()],
        ..Settings::default()
    };
    let old = open(only("TLSv1.2", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"));
    let new = open(only("tlsv1.3", "TLS_AES_256_GCM_SHA384"));
    assert_eq!(
        [(&old, &old), (&new, &new), (&old, &new)].map(|(a, b)| identity(a, b).is_ok()),
        [true, true, false]
    );
    assert!(Tls::open(only("TLSv1.1", "TLS_AES_256_GCM_SHA384"), Mode::Enforcing, "").is_err());
}

#[test]
fn an_encrypted_key_needs_its_password() {
    let (folder, issuer) = (tempfile::tempdir().unwrap(), Issuer::create(later()).unwrap().0);
    let plain = pair(folder.path(), "node", &issuer.node(&[], later()).unwrap()).unwrap();
    let mut encrypt = std::process::Command::new("openssl");
    encrypt.args(["pkcs8", "-topk8", "-v2", "aes256", "-passout", "pass:sesame", "-in"]).arg(&plain.key.path);
    let key = file(folder.path(), "encrypted", &String::from_utf8(encrypt.output().unwrap().stdout).unwrap());
    let with = |password| {
        let server = Some(Pair { key: key.clone(), password: Secret::new(password), ..plain.clone() });
        Tls::open(Settings { server, ..Settings::default() }, Mode::Enforcing, "").map(drop)
    };
    assert_eq!(with("sesame"), Ok(()));
    assert!(with("barley").unwrap_err().to_string().contains("check its keyPassword"));
}

#[test]
fn nodes_pass_each_other_only_with_the_same_secret() {
    let tls = open(Settings::default());
    let node = |secret| Perimeter { node: Some(Credentials::new("node", secret)), ..Perimeter::default() };
    for (secret, passes) in [("ours", true), ("theirs", false)] {
        let serve = async |stream: &mut Stream| {
            let mut magic = [0; NODE_MAGIC.len()];
            stream.read_exact(&mut magic).await?;
            node("ours").challenge(&magic, stream).await
        };
        let (served, called) = meet([&tls, &tls], serve, async |stream| node(secret).prove(stream).await);
        assert_eq!([served.is_ok(), called.is_ok()], [passes; 2]);
    }
}
