package nemesis;

import java.io.IOException;
import java.util.List;
import org.apache.rocketmq.remoting.protocol.body.AclInfo;
import org.apache.rocketmq.remoting.protocol.body.UserInfo;

/** The nemesis's clients, and beside them a stream of every other kind of message, in every protocol. */
public final class Soak extends Main {
    private final Ledger ledger = new Ledger(group, history);
    private final RemotingStreams remoting = new RemotingStreams(group, ledger);
    private final CompactedTopic compacted = new CompactedTopic(group, history, ledger);
    private final GrpcStreams grpc = new GrpcStreams(group, producers, ledger);
    private final MqttStreams mqtt = new MqttStreams(group, producers, ledger);

    private Soak(String[] args) throws IOException {
        super(args);
    }

    public static void main(String[] args) throws IOException {
        new Soak(args).serve();
    }

    @Override
    void prepare() throws Exception {
        super.prepare();
        createApplication();
        remoting.prepare();
        compacted.prepare();
        grpc.prepare();
        mqtt.prepare();
    }

    /** Only the operator's calls are not made as this user, who may send and consume and no more. */
    private void createApplication() throws Exception {
        String name = Group.APPLICATION[0];
        if (group.admin.getUser(group.master(), name, Group.TIMEOUT_MILLIS) == null) {
            UserInfo user = UserInfo.of(name, Group.APPLICATION[1], "Normal");
            group.admin.createUser(group.master(), user, Group.TIMEOUT_MILLIS);
        }
        AclInfo rules = AclInfo.of("User:" + name, List.of("Topic:*", "Group:*"), List.of("Pub", "Sub"), null, "Allow");
        group.admin.updateAcl(group.master(), rules, Group.TIMEOUT_MILLIS);
    }

    @Override
    void start() throws Exception {
        super.start();
        remoting.start(sending, consuming);
        sending.repeat(() -> compacted.set(remoting.producer));
        grpc.start(sending, consuming);
        mqtt.start(sending, consuming);
    }

    @Override
    void mark(String text) {
        super.mark(text);
        ledger.mark();
    }

    @Override
    String masterAndLeaderOfWholeGroup() throws Exception {
        require(ledger.silent().isEmpty(), "nothing arrives in " + ledger.silent());
        return super.masterAndLeaderOfWholeGroup();
    }

    @Override
    void drain() throws Exception {
        super.drain();
        require(ledger.awaited().isEmpty(), "these have not arrived: " + ledger.awaited());
    }

    @Override
    void finish() throws Exception {
        for (Reader reader : lastReaders) {
            for (int queue = 0; queue < Group.QUEUES; queue++) {
                reader.skipTo(queue, group.floor(reader.server, queue));
            }
        }
        super.finish();
        compacted.readEveryMember();
    }
}
