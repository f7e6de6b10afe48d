package nemesis;

import java.io.IOException;

/**
 * A client that knows one address, as it would a load balancer's. One thread uses it. After any failure it is made
 * anew, at the server that then acknowledges sends.
 */
final class AtMaster<T> {
    private final Group group;
    private final Producers producers;
    private final Opener<T> opener;
    private final Action<T> closer;
    private T client;
    private volatile boolean hasWorked;

    interface Opener<T> {
        T open(String host) throws Exception;
    }

    interface Action<T> {
        void run(T client) throws Exception;
    }

    AtMaster(Group group, Producers producers, Opener<T> opener, Action<T> closer) {
        this.group = group;
        this.producers = producers;
        this.opener = opener;
        this.closer = closer;
    }

    boolean hasWorked() {
        return hasWorked;
    }

    void use(Action<T> action) throws Exception {
        if (client == null) {
            String master = group.master();
            if (!master.equals(producers.lastServer())) {
                throw new IOException("no master is known to serve");
            }
            client = opener.open(master.split(":")[0]);
        }
        try {
            action.run(client);
            hasWorked = true;
        } catch (Exception failure) {
            close();
            throw failure;
        }
    }

    /** It does not wait, since a client may take long to give up on a silent server. */
    void close() {
        T old = client;
        client = null;
        new Thread(() -> {
            try {
                closer.run(old);
            } catch (Exception failure) {
                System.err.println("a client did not close: " + failure);
            }
        }).start();
    }
}
