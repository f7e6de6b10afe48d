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
    let told = identity(&open(Settings::default()), &client).unwrap_err().to_string();
    assert!(told.contains("UnknownCA"), "{told}");
}

#[test]
fn a_certificate_of_version_1_serves_wherever_it_is_not_verified() {
    let (folder, (issuer, ca)) = (tempfile::tempdir().unwrap(), Issuer::create(later()).unwrap());
    let (folder, issued) = (folder.path(), issuer.node(&[], later()).unwrap());
    let old = pair(folder, "old", &Issued { certificate: as_version_1(&issued.certificate), ..issued });
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let both = Settings {
            server: old.clone(),
            client: old.clone(),
            client_auth: ClientAuth::Require,
            protocols: vec![protocol.into()],
            ..Settings::default()
        };
        assert_eq!(identity(&open(both.clone()), &open(both.clone())).unwrap(), None);
        let wary = Settings { client_trust: Some(file(folder, "ca", &ca.certificate)), ..both.clone() };
        let refusal = identity(&open(wary), &open(both)).unwrap_err().to_string();
        assert!(refusal.contains("only X.509 version 3"), "{refusal}");
    }
}

/// Without its version and its extensions, and so with a signature that no longer holds.
fn as_version_1(pem: &str) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use x509_cert::der::{Any, Decode, Encode, Tag, Tagged};

    let mut parts = Vec::<Any>::from_der(&CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
    let mut fields = Vec::<Any>::from_der(&parts[0].to_der().unwrap()).unwrap();
    fields.retain(|field| !matches!(field.tag(), Tag::ContextSpecific { .. }));
    parts[0] = Any::encode_from(&fields).unwrap();
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        BASE64_STANDARD.encode(parts.to_der().unwrap())
    )
}

#[test]
fn a_renegotiation_is_refused_though_the_server_has_nothing_to_write() {
    use std::io::Write;
    use std::process::{Command, Stdio};

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = Command::new("openssl");
    client.args(["s_client", "-tls1_2", "-connect", &listener.local_addr().unwrap().to_string()]);
    let mut client =
        client.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut typed = client.stdin.take().unwrap();
    typed.write_all(b"R\n").unwrap();
    let socket = listener.accept().unwrap().0;
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let _ = block_on(open(Settings::default()).accept(AssertAsync::new(socket)).read(&mut [0; 4096]));
    let printed = String::from_utf8(client.wait_with_output().unwrap().stderr).unwrap();
    assert!(printed.contains("no renegotiation"), "{printed}");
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
