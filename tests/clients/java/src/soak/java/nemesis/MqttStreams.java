package nemesis;

import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import nemesis.Ledger.Promise;
import org.eclipse.paho.client.mqttv3.IMqttDeliveryToken;
import org.eclipse.paho.client.mqttv3.MqttCallback;
import org.eclipse.paho.client.mqttv3.MqttClient;
import org.eclipse.paho.client.mqttv3.MqttConnectOptions;
import org.eclipse.paho.client.mqttv3.MqttException;
import org.eclipse.paho.client.mqttv3.MqttMessage;
import org.eclipse.paho.client.mqttv3.persist.MemoryPersistence;

/** Eclipse Paho's devices. Each message has an MQTT topic of its own, which must be forgotten with it. */
final class MqttStreams {
    private static final String TOPIC = "devices";
    private static final int PORT = 8883;
    private static final int PATIENCE_SECONDS = 3;
    private static final int VISIT_PAUSE_MILLIS = 2000;

    private final Group group;
    private final Producers producers;
    private final Ledger ledger;
    private final List<AtMaster<?>> subscribers = new ArrayList<>();
    private final SSLContext tls = trusting(Path.of(System.getenv("SSL_CERT_FILE")));
    private long round;

    MqttStreams(Group group, Producers producers, Ledger ledger) {
        this.group = group;
        this.producers = producers;
        this.ledger = ledger;
    }

    void prepare() throws Exception {
        group.createTopic(group.master(), TOPIC, 1, Map.of());
        group.createTopic(group.master(), "visitors", 1, Map.of());
    }

    void start(Workers sending, Workers consuming) {
        ledger.expect("mqtt", "mqtt-shared", "mqtt-stored");
        subscribe(consuming, "mqtt", TOPIC + "/+");
        subscribe(consuming, "mqtt-shared", "$share/workers/" + TOPIC + "/#");
        ledger.read(consuming, "mqtt-stored", TOPIC, 1);

        AtMaster<MqttClient> publisher = device(host -> connect(host, "publisher", options(), null));
        sending.repeat(() -> {
            if (subscribers.stream().allMatch(AtMaster::hasWorked)) {
                publisher.use(this::publish);
            }
            return Ledger.PAUSE_MILLIS / 2;
        });
        AtMaster<MqttClient> visitor = device(this::arrive);
        sending.repeat(() -> {
            visitor.use(client -> {
                client.subscribe("visitors/+/" + client.getClientId(), 1);
                client.publish("visitors/last", ledger.body("visitor"), 1, true);
            });
            visitor.close();
            return VISIT_PAUSE_MILLIS;
        });
    }

    /** It subscribes only once, so all that it gets after a fault shows that its session has lasted. */
    private void subscribe(Workers workers, String stream, String filter) {
        MqttConnectOptions options = options();
        options.setCleanSession(false);
        AtMaster<MqttClient> subscriber = device(host -> connect(host, stream, options, stream));
        subscribers.add(subscriber);
        workers.repeat(() -> {
            subscriber.use(client -> {
                if (!client.isConnected()) {
                    throw new MqttException(MqttException.REASON_CODE_CONNECTION_LOST);
                } else if (!subscriber.hasWorked()) {
                    client.subscribe(filter, 1);
                }
            });
            return Ledger.PAUSE_MILLIS;
        });
    }

    private void publish(MqttClient client) throws Exception {
        byte[] body = ledger.body("mqtt");
        int qos = 1 + (int) (++round % 2);
        Ledger.Send send = () -> client.publish(TOPIC + "/" + round, body, qos, false);
        // The members of a shared subscription get messages in no order.
        ledger.put(new Promise("mqtt-shared"), List.of(body),
            () -> ledger.put(new Promise("mqtt", "mqtt-stored").inLane(0), List.of(body), send));
    }

    /** A device that nobody has seen before, and whose will is published when it vanishes. */
    private MqttClient arrive(String host) throws MqttException {
        MqttConnectOptions options = options();
        options.setWill("visitors/gone", ledger.body("will"), 1, false);
        return connect(host, MqttClient.generateClientId(), options, null);
    }

    private AtMaster<MqttClient> device(AtMaster.Opener<MqttClient> opener) {
        return new AtMaster<>(group, producers, opener, MqttStreams::vanish);
    }

    private static void vanish(MqttClient client) throws MqttException {
        client.disconnectForcibly(0, 1, false);
        client.close(true);
    }

    private MqttConnectOptions options() {
        MqttConnectOptions options = new MqttConnectOptions();
        options.setMqttVersion(MqttConnectOptions.MQTT_VERSION_3_1_1);
        options.setSocketFactory(tls.getSocketFactory());
        // The nodes share one certificate, which names none of their addresses.
        options.setHttpsHostnameVerificationEnabled(false);
        options.setUserName(Group.APPLICATION[0]);
        options.setPassword(Group.APPLICATION[1].toCharArray());
        options.setConnectionTimeout(PATIENCE_SECONDS);
        options.setKeepAliveInterval(PATIENCE_SECONDS);
        return options;
    }

    /** What it gets is of {@code stream}, if that is not null. */
    private MqttClient connect(String host, String id, MqttConnectOptions options, String stream) throws MqttException {
        MqttClient client = new MqttClient("ssl://" + host + ":" + PORT, id, new MemoryPersistence());
        client.setTimeToWait(PATIENCE_SECONDS * 1000);
        client.setCallback(stream == null ? null : new Inbox(stream));
        try {
            client.connect(options);
        } catch (MqttException failure) {
            vanish(client);
            throw failure;
        }
        return client;
    }

    private static SSLContext trusting(Path authority) {
        try (InputStream pem = Files.newInputStream(authority)) {
            KeyStore trusted = KeyStore.getInstance(KeyStore.getDefaultType());
            trusted.load(null);
            trusted.setCertificateEntry("ca", CertificateFactory.getInstance("X.509").generateCertificate(pem));
            TrustManagerFactory managers = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
            managers.init(trusted);
            SSLContext context = SSLContext.getInstance("TLS");
            context.init(null, managers.getTrustManagers(), null);
            return context;
        } catch (Exception failure) {
            throw new IllegalStateException("cannot trust " + authority, failure);
        }
    }

    private final class Inbox implements MqttCallback {
        private final String stream;

        Inbox(String stream) {
            this.stream = stream;
        }

        @Override
        public void messageArrived(String topic, MqttMessage message) {
            ledger.got(stream, message.getPayload());
        }

        @Override
        public void connectionLost(Throwable cause) {
        }

        @Override
        public void deliveryComplete(IMqttDeliveryToken token) {
        }
    }
}
