package nemesis;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.remoting.protocol.body.BrokerReplicasInfo.ReplicasInfo;

/**
 * The clients of a nemesis run. The arguments are {@code HISTORY SEED NAME_SERVER MEMBERS CONTROLLERS}, the last two
 * as lists with semicolons.
 *
 * <p>Each line on stdin is a command. It is answered on stdout by {@code ok} and its result, or by {@code no} and the
 * reason, and may then be repeated. The JVM ends when stdin does.
 */
public class Main {
    final History history;
    final Group group;
    final Producers producers;
    final List<Reader> lastReaders = new ArrayList<>();
    final Workers sending = new Workers();
    final Workers consuming = new Workers();

    private final long seed;
    private final List<String> controllers;
    private final PullConsumer puller;
    private final PopConsumer popper;
    private final List<Reader> readers = new ArrayList<>();
    private int topicCount;

    Main(String[] args) throws IOException {
        history = new History(args[0]);
        seed = Long.parseUnsignedLong(args[1]);
        group = new Group(args[2], List.of(args[3].split(";")));
        controllers = List.of(args[4].split(";"));
        producers = new Producers(history);
        puller = new PullConsumer(group, history);
        popper = new PopConsumer(group, history, seed);
        for (String member : group.members) {
            readers.add(new Reader(group, history, member, "pull"));
            lastReaders.add(new Reader(group, history, member, "final"));
        }
    }

    public static void main(String[] args) throws IOException {
        new Main(args).serve();
    }

    final void serve() throws IOException {
        PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = commands.readLine(); line != null; line = commands.readLine()) {
            try {
                answers.println("ok " + obey(line));
            } catch (Exception notYet) {
                answers.println("no " + notYet.toString().replace('\n', ' '));
            }
        }
        history.note("the end");
        Runtime.getRuntime().halt(0);
    }

    private String obey(String line) throws Exception {
        String[] words = line.split(" ", 2);
        switch (words[0]) {
            case "server":
                return producers.lastServer();
            case "whole":
                return masterAndLeaderOfWholeGroup();
            case "prepare":
                prepare();
                break;
            case "start":
                start();
                break;
            case "mark":
                mark(words[1]);
                break;
            case "rush":
                rush();
                break;
            case "drain":
                drain();
                break;
            case "finish":
                finish();
                break;
            default:
                throw new IllegalArgumentException("no command is named " + words[0]);
        }
        return "";
    }

    void prepare() throws Exception {
        group.pollRoute();
        require(group.members.contains(group.master()), "the route has no master");
        group.createTopic(group.master(), Group.TOPIC, Group.QUEUES, Map.of());
        for (String name : List.of(Reader.CONSUMER_GROUP, PullConsumer.CONSUMER_GROUP, PopConsumer.CONSUMER_GROUP)) {
            group.createConsumerGroup(name, false, Map.of());
        }
    }

    void start() throws Exception {
        producers.start(sending, group.nameServer, seed);
        consuming.repeat(() -> {
            group.pollRoute();
            return Group.ROUTE_POLL_MILLIS;
        });
        consuming.repeat(puller::step);
        consuming.repeat(popper::step);
        for (Reader reader : readers) {
            consuming.repeat(() -> reader.advance() ? 0 : 150);
        }
    }

    void mark(String text) {
        history.note(text);
        producers.mark();
    }

    /** Raises the load and creates a topic, for a fault that comes right after the answer. */
    private void rush() throws InterruptedException {
        producers.rush();
        Thread.sleep(100);
        String topic = "topic-" + ++topicCount;
        long began = history.now();
        String server = group.master();
        try {
            group.createTopic(server, topic, 1, Map.of());
            history.ok(began, server, "create", topic);
        } catch (Exception thrown) {
            history.thrown(began, server, thrown, "create", topic);
        }
    }

    /** Every member serves messages sent since the mark, and the controllers have them all in sync. */
    String masterAndLeaderOfWholeGroup() throws Exception {
        Map<Integer, Long> sent = producers.firstOffsets();
        require(sent.size() == Group.QUEUES, "sends are acknowledged only in the queues " + sent.keySet());
        for (Reader reader : readers) {
            sent.forEach((queue, offset) -> require(reader.offset(queue) > offset,
                reader.server + " does not serve offset " + offset + " of queue " + queue));
        }
        Set<String> leaders = new HashSet<>();
        for (String controller : controllers) {
            leaders.add(group.admin.getControllerMetaData(controller).getControllerLeaderAddress());
        }
        String leader = leaders.iterator().next();
        require(leaders.size() == 1 && leader != null, "the controllers name the leaders " + leaders);
        ReplicasInfo state = group.admin.getInSyncStateData(leader, List.of(Group.NAME)).getReplicasInfoTable()
            .get(Group.NAME);
        Set<String> inSync = new HashSet<>();
        state.getInSyncReplicas().stream().filter(replica -> Boolean.TRUE.equals(replica.getAlive()))
            .forEach(replica -> inSync.add(replica.getBrokerAddress()));
        require(inSync.containsAll(group.members), "only " + inSync + " are alive and in sync");
        String master = state.getMasterAddress();
        require(producers.lastServer().equals(master) && group.master().equals(master),
            "the master is " + master + ", but the route names " + group.master());
        return master + " " + leader;
    }

    void drain() throws Exception {
        sending.stop();
        popper.ackAllFromNowOn();
        for (int queue = 0; queue < Group.QUEUES; queue++) {
            long offset = group.committedOffset(group.master(), PopConsumer.CONSUMER_GROUP, queue);
            require(offset >= group.end(queue), "offset " + offset + " of queue " + queue + " is not acknowledged");
        }
    }

    /** Reads all that each member holds. */
    void finish() throws Exception {
        consuming.stop();
        group.pollRoute();
        for (int queue = 0; queue < Group.QUEUES; queue++) {
            puller.query(queue);
            long end = group.end(queue);
            for (Reader reader : lastReaders) {
                while (reader.offset(queue) < end) {
                    long offset = reader.offset(queue);
                    reader.advance();
                    require(reader.offset(queue) > offset, reader.server + " ends queue " + queue + " at " + offset);
                }
            }
        }
        long began = history.now();
        for (String topic : group.admin.getAllTopicConfig(group.master(), Group.TIMEOUT_MILLIS).getTopicConfigTable()
            .keySet()) {
            history.ok(began, group.master(), "listed", topic);
        }
        history.note("all is read");
    }

    static void require(boolean condition, String otherwise) {
        if (!condition) {
            throw new IllegalStateException(otherwise);
        }
    }
}
