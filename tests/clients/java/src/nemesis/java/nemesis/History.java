package nemesis;

import java.io.IOException;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.stream.Collectors;
import java.util.zip.CRC32;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.remoting.exception.RemotingConnectException;
import org.apache.rocketmq.remoting.protocol.ResponseCode;

/** What the clients saw, one attempt a line, in the form that {@code tests/nemesis/history.rs} reads. */
final class History {
    private final long startMicros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    private final long startNanos = System.nanoTime();
    private final PrintWriter file;

    History(String path) throws IOException {
        file = new PrintWriter(path, StandardCharsets.UTF_8);
    }

    /** Microseconds since 1970, on a clock that never steps. */
    long now() {
        return startMicros + (System.nanoTime() - startNanos) / 1000;
    }

    /** Names a message by all of its body, so that a changed byte makes it another message. */
    static String value(byte[] body) {
        CRC32 checksum = new CRC32();
        checksum.update(body);
        String head = new String(body, 0, Math.min(body.length, 32), StandardCharsets.US_ASCII);
        return head.split("[^\\w-]", 2)[0] + "/" + Long.toHexString(checksum.getValue());
    }

    void ok(long began, String server, Object... event) {
        write(began, server, "ok", event, "");
    }

    /** The request certainly had no effect. */
    void failed(long began, String server, String cause, Object... event) {
        write(began, server, "failed", event, " # " + cause);
    }

    void unknown(long began, String server, String cause, Object... event) {
        write(began, server, "unknown", event, " # " + cause);
    }

    /** A refusal, or a connection that never was, is a failure. Anything else may have had its effect. */
    void thrown(long began, String server, Throwable thrown, Object... event) {
        boolean isWrapped = thrown instanceof ExecutionException || thrown instanceof CompletionException;
        Throwable cause = isWrapped ? thrown.getCause() : thrown;
        if (cause instanceof MQBrokerException) {
            MQBrokerException refusal = (MQBrokerException) cause;
            answered(began, server, refusal.getResponseCode(), refusal.getErrorMessage(), event);
        } else if (cause instanceof RemotingConnectException) {
            failed(began, server, "no connection", event);
        } else {
            unknown(began, server, cause.getClass().getSimpleName(), event);
        }
    }

    void answered(long began, String server, int code, String remark, Object... event) {
        if (code == ResponseCode.SUCCESS) {
            ok(began, server, event);
        } else if (code >= ResponseCode.FLUSH_DISK_TIMEOUT && code <= ResponseCode.FLUSH_SLAVE_TIMEOUT) {
            unknown(began, server, "code " + code, event);
        } else {
            failed(began, server, "code " + code + ": " + remark, event);
        }
    }

    /** For the reader of a failed run. The checker passes over it. */
    void note(String text) {
        file.println("# " + now() + " " + Instant.now() + " " + text);
        file.flush();
    }

    private void write(long began, String server, String outcome, Object[] event, String comment) {
        String words = Arrays.stream(event).map(String::valueOf).collect(Collectors.joining(" "));
        file.println(began + " " + now() + " " + server + " " + outcome + " " + words + comment.replace('\n', ' '));
    }
}
